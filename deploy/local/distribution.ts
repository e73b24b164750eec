// Lays out a Druid and an S3 server from Maven artifacts. docs/development.md says why each version is what it is.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempDisposableSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { computeHash } from '../../src/model/hash.ts';
import { CACHE_DIRECTORY, listJdks, readSupportedJavaVersions, selectJdk } from './java.ts';

const run = promisify(execFile);

export interface Distribution {
  /** The `java` executable that this Druid supports. */
  java: string;
  lib: string;
  extensions: string;
  s3proxy: string;
  /** The user's own Druid, which needs none of the workarounds for the mixed one. */
  own: boolean;
}

interface Download {
  folder: string;
  /** `group:artifact:version[:classifier]`, then what to leave out of its dependencies. */
  artifacts: string[][];
  managed?: string[];
}

const EXT = 'org.apache.druid.extensions';
/** Druid's core has these, and an old extension's copy must not hide them. */
const IN_CORE =
  'com.sun.jersey com.sun.jersey.contribs com.fasterxml.jackson.core org.slf4j log4j javax.servlet javax.xml.bind com.sun.xml.bind asm javax.inject com.google.guava com.google.inject joda-time com.github.luben io.confluent'.split(
    ' ',
  );
const alone = (artifact: string): string[] => [artifact, '*'];

const S3_SERVER: Download = { folder: 's3proxy', artifacts: [alone('org.gaul:s3proxy:4.1.0:jar-with-dependencies')] };
const DRUID: Download[] = [
  {
    folder: 'lib',
    artifacts: [
      ['org.apache.druid:druid-services:27.0.0', 'org.hyperic', 'org.apache.druid:druid-indexing-hadoop'],
      alone('org.apache.druid:druid-indexing-hadoop:28.0.0'),
    ],
    managed: ['org.apache.druid:druid:27.0.0:pom'],
  },
  { folder: 'extensions/druid-multi-stage-query', artifacts: [alone(`${EXT}:druid-multi-stage-query:27.0.0`)] },
  { folder: 'extensions/druid-basic-security', artifacts: [alone(`${EXT}:druid-basic-security:27.0.0`)] },
  {
    folder: 'extensions/druid-datasketches',
    artifacts: [alone(`${EXT}:druid-datasketches:26.0.0`), alone('org.apache.datasketches:datasketches-java:3.2.0')],
  },
  {
    folder: 'extensions/druid-parquet-extensions',
    artifacts: [[`${EXT}:druid-parquet-extensions:0.20.0`, ...IN_CORE]],
    managed: 'avro column common encoding format-structures hadoop jackson'
      .split(' ')
      .map((part) => `org.apache.parquet:parquet-${part}:1.13.1`),
  },
  { folder: 'extensions/druid-avro-extensions', artifacts: [[`${EXT}:druid-avro-extensions:0.20.0`, ...IN_CORE]] },
  { folder: 'extensions/druid-orc-extensions', artifacts: [[`${EXT}:druid-orc-extensions:0.20.0`, ...IN_CORE]] },
  { folder: 'extensions/druid-s3-extensions', artifacts: [alone(`${EXT}:druid-s3-extensions:29.0.0`)] },
  { folder: 'overlay', artifacts: [alone('org.apache.druid:druid-processing:29.0.0')] },
];
/** The classes of Druid 29's core that its S3 extension cannot do without. */
const OVERLAY =
  /data\/input\/(impl\/(systemfield\/.|CloudObjectInputSource|InputEntityIteratingReader)|FilePerSplitHintSpec)/;

function dependencyXml([coordinates = '', ...excluded]: string[]): string {
  const tags = (values: Record<string, string | undefined>): string =>
    Object.entries(values)
      .map(([tag, value]) => (value ? `<${tag}>${value}</${tag}>` : ''))
      .join('');
  const [groupId, artifactId, version, kind] = coordinates.split(':');
  const exclusions = excluded
    .map((name) => tags({ exclusion: tags({ groupId: name.split(':')[0], artifactId: name.split(':')[1] ?? '*' }) }))
    .join('');
  return tags({
    dependency: tags({
      groupId,
      artifactId,
      version,
      ...(kind === 'pom' ? { type: kind, scope: 'import' } : { classifier: kind }),
      exclusions,
    }),
  });
}

async function download(root: string, { folder, artifacts, managed = [] }: Download): Promise<void> {
  const pom = join(root, 'pom.xml');
  writeFileSync(
    pom,
    `<project><modelVersion>4.0.0</modelVersion><groupId>sluice</groupId><artifactId>local</artifactId><version>1</version>
     <dependencyManagement><dependencies>${managed.map((artifact) => dependencyXml([artifact])).join('')}</dependencies></dependencyManagement>
     <dependencies>${artifacts.map(dependencyXml).join('')}</dependencies></project>`,
  );
  const options = [
    '-B',
    '-q',
    '-f',
    pom,
    'dependency:copy-dependencies',
    '-DincludeScope=runtime',
    `-DoutputDirectory=${join(root, folder)}`,
  ];
  await run('mvn', options, { maxBuffer: 1e8 }).catch((error: NodeJS.ErrnoException & { stdout?: string }) => {
    if (error.code === 'ENOENT') throw new Error('mvn was not found on PATH. Install Maven.');
    throw new Error(`Maven could not download ${folder}:\n${error.stdout?.slice(0, 2000) || error.message}`);
  });
}

async function buildOverlay(root: string, jarTool: string): Promise<void> {
  const options = { cwd: join(root, 'overlay'), maxBuffer: 1e8 };
  const jar = 'druid-processing-29.0.0.jar';
  const classes = (await run(jarTool, ['tf', jar], options)).stdout.split(/\r?\n/).filter((name) => OVERLAY.test(name));
  await run(jarTool, ['xf', jar, ...classes], options);
  await run(jarTool, ['cf', join(root, 'extensions/druid-s3-extensions/overlay.jar'), 'org'], options);
  rmSync(options.cwd, { recursive: true });
}

/** Returns their directory, in a cache outside the checkout. */
export async function downloadOnce(
  downloads: Download[],
  report: (message: string) => void,
  finish?: (directory: string) => Promise<void>,
): Promise<string> {
  const root = join(CACHE_DIRECTORY, computeHash(downloads));
  if (existsSync(root)) return root;
  mkdirSync(CACHE_DIRECTORY, { recursive: true });
  using partial = mkdtempDisposableSync(join(CACHE_DIRECTORY, 'partial-'));
  for (const [index, item] of downloads.entries()) {
    report(`Downloading ${item.folder} (${index + 1} of ${downloads.length}; only the first time)`);
    await download(partial.path, item);
  }
  await finish?.(partial.path);
  renameSync(partial.path, root);
  return root;
}

export async function distribution(report: (message: string) => void): Promise<Distribution> {
  const home = process.env.DRUID_HOME ? resolve(process.env.DRUID_HOME) : undefined;
  if (home && !existsSync(join(home, 'lib'))) throw new Error(`DRUID_HOME is ${home}, which has no lib directory.`);
  const jdks = listJdks();
  const jdk = home
    ? selectJdk(jdks, readSupportedJavaVersions(join(home, 'lib'), jdks), `The Druid in ${home}`)
    : selectJdk(jdks, [17], 'The local Druid 27');

  const root = await downloadOnce(home ? [S3_SERVER] : [...DRUID, S3_SERVER], report, async (directory) => {
    if (!home) await buildOverlay(directory, join(jdk.home, 'bin/jar'));
  });
  return {
    java: join(jdk.home, 'bin/java'),
    lib: join(home ?? root, 'lib'),
    extensions: join(home ?? root, 'extensions'),
    s3proxy: join(root, 's3proxy'),
    own: home !== undefined,
  };
}
