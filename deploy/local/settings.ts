import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { Distribution } from './distribution.ts';
import { MAIN_CLASS } from './java.ts';

export interface ClusterOptions {
  slots: number;
  worker: 'indexer' | 'middleManager';
  msq: boolean;
  /** `default` keeps Druid's own 60-second Coordinator periods. */
  periods: 'fast' | 'default';
  /** Turns on basic authentication, with this password for `admin`. */
  password?: string;
  /** Further `druid.*` properties for every service, without that prefix. */
  properties?: Properties;
}

export function optionsFromEnvironment(): ClusterOptions {
  const { SLOTS, WORKER, MSQ, PERIODS } = process.env;
  return {
    slots: Number(SLOTS ?? 4),
    worker: WORKER === 'middleManager' ? WORKER : 'indexer',
    msq: MSQ !== 'off',
    periods: PERIODS === 'default' ? PERIODS : 'fast',
  };
}

export const PORTS = {
  s3: 9000,
  zookeeper: 2181,
  derby: 1527,
  coordinator: 8081,
  overlord: 8090,
  broker: 8082,
  historical: 8083,
  worker: 8091,
  router: 8888,
};
export type Service = Exclude<keyof typeof PORTS, 'derby'>;
export const DRUID_URL = `http://127.0.0.1:${PORTS.router}`;
export const S3_URL = `http://127.0.0.1:${PORTS.s3}`;

/** What a process needs to reach the local S3, and nothing else. */
export const LOCAL_ENVIRONMENT = {
  AWS_ACCESS_KEY_ID: 'testkey',
  AWS_SECRET_ACCESS_KEY: 'testsecret',
  AWS_SESSION_TOKEN: '',
  AWS_PROFILE: '',
  AWS_REGION: 'us-east-1',
  AWS_EC2_METADATA_DISABLED: 'true',
};

type Properties = Record<string, string | number | boolean | undefined>;

function prefixed(prefix: string, properties: Properties): Properties {
  return Object.fromEntries(Object.entries(properties).map(([key, value]) => [`${prefix}.${key}`, value]));
}

function druidProperties(
  folder: string,
  { extensions, own }: Distribution,
  { slots, msq, periods, password, properties }: ClusterOptions,
): Properties {
  const wanted = [
    's3-extensions',
    'datasketches',
    'parquet-extensions',
    'avro-extensions',
    'orc-extensions',
    'kafka-indexing-service',
    msq && 'multi-stage-query',
    password && 'basic-security',
  ];
  // From Druid 35 on, MSQ is part of the core and has no folder.
  const loadList = wanted
    .filter(Boolean)
    .map((name) => `druid-${name}`)
    .filter((name) => existsSync(join(extensions, name)));
  return prefixed('druid', {
    host: '127.0.0.1',
    bindOnHost: true,
    ...prefixed('extensions', {
      directory: extensions,
      loadList: JSON.stringify(loadList),
      useExtensionClassloaderFirst: !own,
    }),
    'modules.excludeList': own ? undefined : '["org.apache.druid.storage.s3.output.S3StorageConnectorModule"]',
    'zk.service.host': `127.0.0.1:${PORTS.zookeeper}`,
    'zk.service.sessionTimeoutMs': 8000,
    ...prefixed('metadata.storage', {
      type: 'derby',
      'connector.host': '127.0.0.1',
      'connector.connectURI': `jdbc:derby://127.0.0.1:${PORTS.derby}/${folder}/metadata.db;create=true`,
    }),
    'storage.storageDirectory': join(folder, 'segments'),
    ...prefixed('indexer', {
      'storage.type': 'metadata',
      'logs.directory': join(folder, 'task-logs'),
      'task.baseDir': join(folder, 'tmp'),
      'task.baseTaskDir': join(folder, 'tasks'),
      'queue.startDelay': 'PT1S',
      'runner.taskCleanupTimeout': 'PT5S',
    }),
    'worker.capacity': slots,
    ...prefixed('s3', {
      accessKey: LOCAL_ENVIRONMENT.AWS_ACCESS_KEY_ID,
      secretKey: LOCAL_ENVIRONMENT.AWS_SECRET_ACCESS_KEY,
      'endpoint.url': S3_URL,
      'endpoint.signingRegion': LOCAL_ENVIRONMENT.AWS_REGION,
      protocol: 'http',
      enablePathStyleAccess: true,
    }),
    'generic.useDefaultValueForNull': false,
    'expressions.useStrictBooleans': true,
    'lookup.enableLookupSyncOnStartup': false,
    'server.http.numThreads': 30,
    ...prefixed('processing', { 'buffer.sizeBytes': '50MiB', numThreads: 2, numMergeBuffers: 2 }),
    // The metadata poll and the Coordinator's run drift apart, so on average half a period lies between them.
    'coordinator.startDelay': periods === 'fast' ? 'PT1S' : 'PT30S',
    ...(periods === 'fast' && {
      // Batching waits 500 ms for each segment, and a wait of 0 keeps a core spinning.
      'indexer.tasklock.batchSegmentAllocation': false,
      'coordinator.period': 'PT1S',
      'manager.segments.pollDuration': 'PT1S',
      'sql.planner.metadataRefreshPeriod': 'PT1S',
    }),
    ...(password && {
      ...prefixed('auth', {
        authenticatorChain: '["basic"]',
        authorizers: '["basic"]',
        'basic.common.pollingPeriod': 2000,
        'basic.common.maxRandomDelay': 100,
      }),
      ...prefixed('auth.authenticator.basic', {
        type: 'basic',
        initialAdminPassword: password,
        initialInternalClientPassword: password,
        authorizerName: 'basic',
        credentialIterations: 10,
      }),
      'auth.authorizer.basic.type': 'basic',
      ...prefixed('escalator', {
        type: 'basic',
        internalClientUsername: 'druid_system',
        internalClientPassword: password,
        authorizerName: 'basic',
      }),
    }),
    ...properties,
  });
}

export function writeSettings(folder: string, distribution: Distribution, options: ClusterOptions): void {
  for (const name of ['conf', 'log', 'tmp', 's3']) mkdirSync(join(folder, name), { recursive: true });
  const write = (name: string, properties: Properties): void => {
    const lines = Object.entries(properties).flatMap(([key, value]) =>
      value === undefined ? [] : `${key}=${value}\n`,
    );
    writeFileSync(join(folder, 'conf', name), lines.join(''));
  };
  write('common.runtime.properties', druidProperties(folder, distribution, options));
  // The ORC reader asks Hadoop for its version.
  if (!distribution.own) write('common-version-info.properties', { version: '2.8.5' });
  write('zoo.cfg', {
    tickTime: 2000,
    dataDir: join(folder, 'zk'),
    clientPort: PORTS.zookeeper,
    clientPortAddress: '127.0.0.1',
    'admin.enableServer': false,
  });
  write('s3proxy.properties', {
    ...prefixed('s3proxy', {
      endpoint: S3_URL,
      authorization: 'aws-v2-or-v4',
      identity: LOCAL_ENVIRONMENT.AWS_ACCESS_KEY_ID,
      credential: LOCAL_ENVIRONMENT.AWS_SECRET_ACCESS_KEY,
      'ignore-unknown-headers': true,
    }),
    ...prefixed('jclouds', {
      provider: 'filesystem-nio2',
      identity: 'none',
      credential: 'none',
      'filesystem.basedir': join(folder, 's3'),
    }),
  });
  const appender = '<Console name="console"><PatternLayout pattern="%d{ISO8601} %p %c{1} %m%n"/></Console>';
  const logger = '<Root level="info"><AppenderRef ref="console"/></Root>';
  writeFileSync(
    join(folder, 'conf/log4j2.xml'),
    `<Configuration><Appenders>${appender}</Appenders><Loggers>${logger}</Loggers></Configuration>`,
  );
}

/** The arguments of `java` for each service. */
export function commandOf(
  service: Service,
  folder: string,
  { java, lib, s3proxy }: Distribution,
  { worker }: ClusterOptions,
): string[] {
  const classPath = ['-cp', [join(folder, 'conf'), join(lib, '*')].join(delimiter)];
  const frugal = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];
  const common = [
    ...['misc', 'ref'].map((name) => `--add-exports=java.base/jdk.internal.${name}=ALL-UNNAMED`),
    ...['java.nio', 'sun.nio.ch', 'jdk.internal.ref', 'java.io', 'java.lang'].map(
      (name) => `--add-opens=java.base/${name}=ALL-UNNAMED`,
    ),
    '--add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED',
    ...[
      '-Duser.timezone=UTC',
      '-Dfile.encoding=UTF-8',
      `-Djava.io.tmpdir=${join(folder, 'tmp')}`,
      '-XX:MaxDirectMemorySize=1g',
      '-XX:+ExitOnOutOfMemoryError',
    ],
  ];
  const druid = (role: string, jvm: string[], properties: Properties = {}): string[] => {
    const all = prefixed('-Ddruid', { service: `druid/${role}`, plaintextPort: PORTS[service], ...properties });
    return [
      ...common,
      ...jvm,
      ...classPath,
      ...Object.entries(all).map((entry) => entry.join('=')),
      MAIN_CLASS,
      'server',
      role,
    ];
  };
  switch (service) {
    case 's3':
      return [
        '-Xmx512m',
        '-jar',
        join(s3proxy, 's3proxy-4.1.0-jar-with-dependencies.jar'),
        '--properties',
        join(folder, 'conf/s3proxy.properties'),
      ];
    case 'zookeeper':
      return [
        '-Xmx128m',
        ...frugal,
        ...classPath,
        'org.apache.zookeeper.server.ZooKeeperServerMain',
        join(folder, 'conf/zoo.cfg'),
      ];
    case 'coordinator':
      return druid(service, ['-Xmx768m', ...frugal], {
        'coordinator.asOverlord.enabled': true,
        'coordinator.asOverlord.overlordService': 'druid/overlord',
        'indexer.runner.type': 'httpRemote',
      });
    case 'overlord':
      return druid(service, ['-Xmx768m', ...frugal], { 'indexer.runner.type': 'httpRemote' });
    case 'broker':
      // On Druid 27, planning the cluster tests' statements can exhaust 768 MB.
      return druid(service, ['-Xmx2g', ...frugal]);
    case 'historical':
      return druid(service, ['-Xmx768m'], {
        'segmentCache.locations': JSON.stringify([{ path: join(folder, 'cache'), maxSize: '30g' }]),
      });
    case 'router':
      return druid(service, ['-Xmx256m', ...frugal], {
        'router.managementProxy.enabled': true,
        'router.http.numMaxThreads': 30,
      });
    case 'worker':
      if (worker === 'indexer') return druid(worker, ['-Xmx8g', '-XX:+UseParallelGC']);
      return druid(worker, ['-Xmx128m', ...frugal], {
        'indexer.runner.javaCommand': java,
        'indexer.runner.javaOptsArray': JSON.stringify([...common, '-Xmx2g']),
      });
  }
}
