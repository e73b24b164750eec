import type { SourceFile } from '../model/file.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { Spec } from '../spec/spec.ts';
import { buildScanRequest, inspectEach, type InspectionOptions, type Inspected, type Inspector } from './inspector.ts';
import { scanFile, scanQuickly, type ScanRequest, type ScanResult } from './scan.ts';

const SAMPLE_ROWS = 100;

/** Reads only the start of a large file, and writes no copy. */
export function createSampleScanner(store: ObjectStore): (request: ScanRequest) => Promise<ScanResult> {
  const readOnly = { withAccess: store.withAccess.bind(store), write: (): Promise<void> => Promise.resolve() };
  return async (request) => {
    // The other formats have a header or a footer.
    const maxRows = request.plan.format === 'json' ? SAMPLE_ROWS : 0;
    return (await scanQuickly(readOnly, request)) ?? scanFile(readOnly, { ...request, maxRows });
  };
}

/** For a dry run. */
export function createSampleInspector(spec: Spec, store: ObjectStore): Inspector {
  const scanSample = createSampleScanner(store);
  const takeResults = (files: SourceFile[], { staging }: InspectionOptions): Promise<Inspected[]> =>
    inspectEach(files, async (file) => ({ file, result: await scanSample(buildScanRequest(spec, file, staging)) }));
  return { scanningFileIds: new Set(), takeResults, takeAllResults: takeResults };
}
