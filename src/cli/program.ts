import { Command, CommanderError } from 'commander';
import { getErrorMessage, InputError } from '../model/errors.ts';
import { OPERATIONS, type Operation } from '../model/request.ts';
import { VERSION } from '../model/version.ts';
import type { EraseOptions } from './erase.ts';
import type { ConfirmOptions } from './confirm.ts';
import type { RequestOptions } from './submit.ts';

export const EXIT = { ok: 0, trouble: 1, badInput: 2 } as const;

export interface Options {
  config?: string;
  json?: boolean;
  cluster?: string;
}

function describeOperation(operation: Operation): string {
  return OPERATIONS[operation].replace(/^./, (letter) => letter.toLowerCase()).replace(/\.$/, '');
}

/** Each command loads its own code, so that `--help` and `validate` start quickly. */
export async function runProgram(argv: string[]): Promise<number> {
  let exitCode: number = EXIT.ok;
  const program = new Command('sluice')
    .description('Keeps Druid tables equal to their files in S3.')
    .version(VERSION)
    .option('-c, --config <file>', 'the config (default: $SLUICE_CONFIG, or ./sluice.yaml)')
    .option('--json', 'print JSON')
    .option('--cluster <name>', 'only this cluster, where there are several')
    .configureHelp({ showGlobalOptions: true })
    .exitOverride();
  const add = <A, O>(
    usage: string,
    description: string,
    action: (argument: A, options: O & Options) => Promise<number>,
    parent = program,
  ): Command => {
    const command = parent.command(usage).description(description);
    return command.action(
      async () => void (exitCode = await action(command.processedArgs[0] as A, command.optsWithGlobals())),
    );
  };

  add('serve', 'run the controller with its API, metrics and console', async (_, options) =>
    (await import('./serve.ts')).serve(options),
  );
  add(
    'run [tables...]',
    'load until nothing is left to do; exit 1 if anything is held or failed',
    async (tables: string[], options: { idleTimeout: string }) => (await import('./run.ts')).run(tables, options),
  ).option('--idle-timeout <duration>', 'give up after this long without progress', '10m');
  add('validate [specs...]', 'check specs and the config, offline', async (paths: string[], options) =>
    (await import('./validate.ts')).validate(paths, options),
  );
  program
    .command('diff <old> <new>')
    .description('compare two directories of specs, offline; exit 1 if the edit would destroy data')
    .action(async (oldPath: string, newPath: string, _, command: Command) => {
      exitCode = (await import('./diff.ts')).printSpecDiff(oldPath, newPath, command.optsWithGlobals());
    });
  add(
    'plan [tables...]',
    'show what would run and why, without writing anything',
    async (tables: string[], options: { sql: boolean }) => (await import('./report.ts')).plan(tables, options),
  ).option('--no-sql', 'leave out the statements');
  add('status [tables...]', 'show tables; name one for its chunks and history', async (tables: string[], options) =>
    (await import('./report.ts')).status(tables, options),
  );

  const addRequestOptions = (command: Command): Command =>
    command
      .option('--key <key>', 'an idempotency key')
      .option('--no-wait', 'leave the request for the controller, and return');
  for (const operation of ['trigger', 'rebuild', 'verify', 'adopt', 'retry', 'cancel'] as const) {
    const command = add(
      `${operation} <datasource>`,
      describeOperation(operation),
      async (datasource: string, options: RequestOptions) =>
        (await import('./operate.ts')).operate(operation, datasource, options),
    )
      .option('--hour <time>', 'one hour, such as 2026-12-01T10:00Z')
      .option('--from <time>', 'the first hour')
      .option('--to <time>', 'the hour after the last');
    if (operation === 'trigger') {
      command
        .option('--expect-files <n>', 'wait for this many files', Number)
        .option('--started-at <time>', 'start the SLA clock here');
    }
    if (operation === 'rebuild') {
      command
        .option('--force', 'give up the rows of files that are gone')
        .option('--plan', 'only show what would be replaced and lost')
        .option('--plan-hash <hash>', 'fail if the preview with this hash is out of date');
    }
    if (operation === 'adopt') command.option('--force', 'also accept the hours that differ from their files');
    if (operation === 'cancel') command.option('--run <id>', 'only this run');
    addRequestOptions(command);
  }
  for (const operation of ['pause', 'resume'] as const) {
    const command = add(
      `${operation} [datasource]`,
      describeOperation(operation),
      async (datasource: string | undefined, { all = false, ...options }: RequestOptions & { all?: boolean }) => {
        if (all === (datasource !== undefined)) throw new InputError(`${operation} takes either a table or --all.`);
        return datasource === undefined
          ? (await import('./operate-all.ts')).operateOnAll(operation, options)
          : (await import('./operate.ts')).operate(operation, datasource, options);
      },
    );
    addRequestOptions(command.option('--all', 'every table, in every cluster or that of --cluster'));
  }
  addRequestOptions(
    add('confirm <datasource>', describeOperation('confirm'), async (datasource: string, options: ConfirmOptions) =>
      (await import('./confirm.ts')).confirmPlans(datasource, options),
    )
      .option('--plan-hash <hash>', 'accept only the plan with this hash, which its hold shows')
      .option('-y, --yes', 'without --plan-hash, accept the pending plans without asking'),
  );
  addRequestOptions(
    add('erase <datasource>', describeOperation('erase'), async (datasource: string, options: EraseOptions) =>
      (await import('./erase.ts')).eraseRows(datasource, options),
    )
      .requiredOption('--where <condition>', 'such as "user_id = \'u17\'", or - to read it from standard input')
      .option('-y, --yes', 'erase; without it, only show what would go'),
  );
  add(
    'deregister <datasource>',
    'remove from the ledger a table whose spec is gone; Druid and S3 are unchanged',
    async (datasource: string, options: object) =>
      (await import('./deregister.ts')).deregister(datasource, { ...options, wait: true }),
  );

  const keys = program.command('keys').description("manage tenants' API keys for the SQL gateway");
  add(
    'create <tenant>',
    'print a new key, which is not shown again',
    async (tenant: string, options: object) => (await import('./keys.ts')).createKey(tenant, options),
    keys,
  )
    .option('--group <groups...>', 'only these groups of the tenant')
    .option('--name <text>', 'what it is for');
  add(
    'list',
    'show the keys, without their secrets',
    async (_, options) => (await import('./keys.ts')).listKeys(options),
    keys,
  );
  add(
    'revoke <id>',
    'revoke a key, given by its id or whole',
    async (id: string, options) => (await import('./keys.ts')).revokeKey(id, options),
    keys,
  );

  add(
    'init [s3-prefix]',
    'write a spec for the files under a prefix, or convert an ingestion spec',
    async (prefix: string | undefined, options: object) => (await import('./init.ts')).initProject(prefix, options),
  )
    .option('--from <file>', 'an index_parallel spec or an MSQ statement')
    .option('--path <s3-path>', 'with --from: where the files are now')
    .option('--druid <url>', 'the Router, for a config that does not exist yet')
    .option('--staging <s3-prefix>', 'sets staging in the config, for files that must be transcoded')
    .option('--header', 'the first line of a CSV file names the columns')
    .option('--no-header', 'it is a row')
    .option('--datasource <name>', "the table's name")
    .option('-o, --out <file>', 'where to write it; - for standard output (default: the specs directory)');
  add(
    'preview <datasource>',
    'show sample rows as Druid would store them',
    async (datasource: string, options: { rows: number }) => (await import('./assist.ts')).preview(datasource, options),
  )
    .option('--rows <n>', 'how many', Number, 10)
    .option('--file <key>', 'this file instead of the newest');
  add('doctor', 'check S3, Druid and the specs against each other', async (_, options) =>
    (await import('./assist.ts')).doctor(options),
  );
  add(
    'move-ledger <postgres-url>',
    'copy the SQLite ledger to an empty PostgreSQL database',
    async (target: string, options) => (await import('./move-ledger.ts')).moveLedger(target, options),
  );

  try {
    await program.parseAsync(argv);
    return exitCode;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.badInput;
    console.error(getErrorMessage(error));
    return error instanceof InputError ? EXIT.badInput : EXIT.trouble;
  }
}
