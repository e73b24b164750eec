// The entry point of a child process of the ScanPool.
import { getErrorMessage, UnavailableError } from '../model/errors.ts';
import { S3Store } from '../s3/s3-store.ts';
import type { ScanMessage, ScanReply } from './pool.ts';
import { scanFile } from './scan.ts';

let store: S3Store | undefined;

process.on('message', ({ s3, request }: ScanMessage) => {
  store ??= new S3Store(s3);
  void scanFile(store, request)
    .then(
      (result): ScanReply => ({ result }),
      (error: unknown): ScanReply => {
        if (error instanceof UnavailableError) return { outage: error.message, refused: error.refused };
        const message = `${request.object.key} cannot be read: ${getErrorMessage(error)}`;
        return { result: { kind: 'held', hold: { code: 'unreadable_file', message } } };
      },
    )
    .then((reply) => process.send?.(reply));
});
// The controller has ended, perhaps by SIGKILL.
process.on('disconnect', () => process.exit());
// A terminal sends these to the whole process group, and the controller ends its children itself.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => undefined);
