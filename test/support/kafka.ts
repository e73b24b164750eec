import { execFile, spawn } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';
import { downloadOnce } from '../../deploy/local/distribution.ts';
import { createTempDirectory, findFreePort } from './process.ts';

const VERSION = '4.3.0';

/** One broker on loopback, with one topic, until the test ends. */
export async function startKafka(topic: string) {
  const artifacts = ['kafka_2.13', 'kafka-tools'].map((name) => [`org.apache.kafka:${name}:${VERSION}`]);
  const classpath = ['-cp', join(await downloadOnce([{ folder: 'kafka', artifacts }], console.log), 'kafka/*')];
  const runJava = (...args: string[]) => promisify(execFile)('java', [...classpath, ...args]);
  const directory = createTempDirectory();
  const [address, controller] = [`127.0.0.1:${await findFreePort()}`, `127.0.0.1:${await findFreePort()}`];
  const properties = {
    'process.roles': 'broker,controller',
    'node.id': 1,
    'controller.quorum.voters': `1@${controller}`,
    'controller.listener.names': 'CONTROLLER',
    listeners: `PLAINTEXT://${address},CONTROLLER://${controller}`,
    'log.dirs': join(directory, 'data'),
    'offsets.topic.replication.factor': 1,
  };
  const configPath = join(directory, 'server.properties');
  writeFileSync(
    configPath,
    Object.entries(properties)
      .map((entry) => entry.join('='))
      .join('\n'),
  );
  await runJava('kafka.tools.StorageTool', 'format', '--config', configPath, '--cluster-id', 'c2x1aWNlLXRlc3QtMDAwMQ');
  const broker = spawn('java', ['-Xmx512m', ...classpath, 'kafka.Kafka', configPath], { stdio: 'ignore' });
  onTestFinished(() => void broker.kill('SIGKILL'));
  const target = ['--bootstrap-server', address, '--topic', topic];
  await runJava('org.apache.kafka.tools.TopicCommand', '--create', ...target);
  const produceLines = (lines: string) => {
    const producer = runJava('org.apache.kafka.tools.ConsoleProducer', ...target);
    producer.child.stdin.end(lines);
    return producer;
  };
  return { address, produceLines };
}
