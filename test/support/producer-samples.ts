// Files as common producers write them, composed from each format's documentation. Each has the rows `a` and `b`.
import { gzipSync } from 'node:zlib';
import { writeParquet } from '../../deploy/local/events.ts';
import { writeAvro } from './avro.ts';

export const SAMPLE_TIME = '2026-12-01T10:20:30.000Z';
const MILLIS = Date.parse(SAMPLE_TIME);
const IDS = ['a', 'b'];
const formatRows = (format, separator = '\n') => IDS.map((id, index) => format(id, index) + separator).join('');
const json = formatRows((id) => JSON.stringify({ ts: SAMPLE_TIME, id }));

/** By name: the objects below the prefix, the column that has `a` and `b`, and the path that `init` must find. */
export const PRODUCER_SAMPLES: Record<
  string,
  [objects: Record<string, string | Uint8Array>, idColumn: string, path: string]
> = {
  'daily folders': [{ 'dt=2026-12-01/000000_0': json }, 'id', 'dt={yyyy}-{MM}-{dd}/'],
  'monthly folders': [{ '2026/12/part-0001.json': json }, 'id', '{yyyy}/{MM}/'],
  'day-first folders': [{ '01-12-2026/a.json': json }, 'id', '{dd}-{MM}-{yyyy}/'],
  'month-first folders': [{ '12-01-2026/a.json': json }, 'id', '{MM}-{dd}-{yyyy}/'],
  'minute folders': [{ '2026/12/01/10/15/a.json': json }, 'id', '{yyyy}/{MM}/{dd}/{HH}/{mm}/'],
  'epoch folders': [{ [`batch=${MILLIS + 3_600_000}/a.json`]: json }, 'id', 'batch={epoch}/'],
  'hours in file names': [{ 'events-2026120110-0.json': json }, 'id', 'events-{yyyy}{MM}{dd}{HH}'],
  'folders without a time': [{ 'run-x/a.json': json }, 'id', ''],
  'folders named for the day of an export': [{ '2020-01-05/a.json': json }, 'id', ''],
  Firehose: [
    { '2026/12/01/10/stream-1-2026-12-01-10-20-31-0f8fad5b': gzipSync(json.replaceAll('\n', '')) },
    'id',
    '{yyyy}/{MM}/{dd}/{HH}/',
  ],
  CloudTrail: [
    Object.fromEntries(
      ['us-east-1', 'eu-west-1'].map((region, index) => [
        `AWSLogs/111122223333/CloudTrail/${region}/2026/12/01/111122223333_CloudTrail_${region}_20261201T1025Z_x.json.gz`,
        gzipSync(
          JSON.stringify({
            Records: [
              {
                eventVersion: '1.10',
                userIdentity: { type: 'IAMUser' },
                eventTime: SAMPLE_TIME,
                eventName: IDS[index],
                requestParameters: index ? null : { filters: [{ name: 'x' }] },
                resources: [{ ARN: 'arn' }],
              },
            ],
          }),
        ),
      ]),
    ),
    'eventName',
    'AWSLogs/111122223333/CloudTrail/{directory4}/{yyyy}/{MM}/{dd}/',
  ],
  ALB: [
    {
      'AWSLogs/111122223333/ELBAccessLogTestFile': 'Enable AccessLog for ELB: lb',
      'AWSLogs/111122223333/elasticloadbalancing/us-east-1/2026/12/01/111122223333_elasticloadbalancing_us-east-1_app.lb.50dc_20261201T1025Z_192.0.2.1_x.log.gz':
        gzipSync(
          formatRows(
            (id) =>
              `https 2026-12-01T10:20:30.000000Z app/lb/50dc 192.0.2.7:2817 10.0.0.1:80 -1 0.048 0.037 200 - 0 57 "GET https://example.com:443/ HTTP/1.1" "curl/8 (x; y)" ECDHE TLSv1.2 arn:tg "Root=1-5" "${id}" "-" 1 2026-12-01T10:20:29.000000Z "forward" "-" "-" "10.0.0.1:80" "200" "-" "-" TID_1`,
          ),
        ),
    },
    'domain_name',
    'AWSLogs/111122223333/elasticloadbalancing/us-east-1/{yyyy}/{MM}/{dd}/',
  ],
  CloudFront: [
    {
      'E2EXAMPLE.2026-12-01-10.0f8fad5b.gz': gzipSync(
        `#Version: 1.0\n#Fields: date time x-edge-location sc-bytes cs(Host) cs(User-Agent) time-taken\n${formatRows((id) => `2026-12-01\t10:20:30\t${id}\t-\td1.example.net\tcurl%2F8\t0.001`)}`,
      ),
    },
    'x-edge-location',
    'E2EXAMPLE.{yyyy}-{MM}-{dd}-{HH}',
  ],
  'VPC flow logs': [
    {
      'vpcflowlogs/us-east-1/2026/12/01/111122223333_vpcflowlogs_us-east-1_fl-1_20261201T1020Z_x.log.gz': gzipSync(
        `version account-id interface-id srcaddr srcport bytes start end action log-status\n${formatRows((id, index) => `2 011122223333 ${id} ${index ? '- - -' : '192.0.2.1 443 840'} ${MILLIS / 1000} ${MILLIS / 1000 + 60} - OK`)}`,
      ),
    },
    'interface-id',
    'vpcflowlogs/us-east-1/{yyyy}/{MM}/{dd}/',
  ],
  'Redshift UNLOAD': [
    {
      sales_0000_part_00: '1|a|2026-12-01 10:20:30\n',
      sales_0001_part_00: '2|b|2026-12-01 10:20:30\n',
      sales_manifest: '{"entries":[{"url":"s3://b/x"}]}',
    },
    'column2',
    '',
  ],
  'Athena UNLOAD as text': [
    {
      '20261205_101530_00012_abcde_0f8fad5b.gz': gzipSync(
        formatRows((id) => `${id}\x012026-12-01 10:20:30.000\x01\\N`),
      ),
    },
    'column1',
    '',
  ],
  'Athena UNLOAD as Parquet': [
    {
      'kind=x/20261205_101530_00012_abcde_0f8fad5b': await writeParquet(
        `SELECT TIMESTAMP '2026-12-01 10:20:30' AS ts, UNNEST(['a', 'b']) AS id`,
      ),
    },
    'id',
    'kind={kind}/',
  ],
  'Spark CSV': [
    {
      'year=2026/month=12/day=1/part-00000-0f8fad5b-c000.csv': `ts,id,note\n${formatRows((id) => `${SAMPLE_TIME},${id},"say \\"hi\\", ok"`)}`,
      'year=2026/month=12/day=1/_SUCCESS': '',
    },
    'id',
    'year={yyyy}/month={M}/day={d}/',
  ],
  Flink: [
    { '2026-12-01--10/part-0f8fad5b-0': json, '2026-12-01--10/.part-0f8fad5b-1.inprogress.1': '{"cut' },
    'id',
    '{yyyy}-{MM}-{dd}--{HH}/',
  ],
  'Kafka Connect': [
    {
      'topics/t/partition=0/t+0+0000000000.avro': await writeAvro(
        { ts: { type: 'long', logicalType: 'timestamp-millis' }, id: 'string' },
        IDS.map((id) => ({ ts: BigInt(MILLIS), id })),
      ),
    },
    'id',
    '',
  ],
};
