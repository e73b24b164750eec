export interface Diagnosis {
  check: string;
  result: 'ok' | 'warning' | 'problem';
  detail: string;
  fix?: string;
}
export type Verdict = Omit<Diagnosis, 'check'>;

export const ok = (detail: string): Verdict => ({ result: 'ok', detail });
export const warning = (detail: string, fix: string): Verdict => ({ result: 'warning', detail, fix });
export const problem = (detail: string, fix: string): Verdict => ({ result: 'problem', detail, fix });
