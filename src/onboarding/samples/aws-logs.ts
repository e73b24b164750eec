// Delimited logs of AWS services, whose files do not describe themselves fully.
import type { Sample } from './sample.ts';

/** An Application Load Balancer's fields, in order. AWS adds new ones at the end. */
const ALB_COLUMNS = `type time elb client_port target_port request_processing_time target_processing_time
  response_processing_time elb_status_code target_status_code received_bytes sent_bytes request user_agent ssl_cipher
  ssl_protocol target_group_arn trace_id domain_name chosen_cert_arn matched_rule_priority request_creation_time
  actions_executed redirect_url error_reason target_port_list target_status_code_list classification
  classification_reason conn_trace_id transformed_host transformed_uri request_transform_status`.split(/\s+/);

export interface KnownLog extends Pick<Sample, 'timeField'> {
  delimiter: string;
  hasHeader: boolean;
  names?: string[];
  /** Columns that look like whole numbers in most rows, and are not. */
  doubleColumns?: RegExp;
  textColumns?: RegExp;
}

/** In all of them, `-` is a missing value. */
export function findKnownLog(firstLine: string): KnownLog | undefined {
  if (/^(https?|h2|grpcs|wss?) \d{4}-\d\d-\d\dT\S+ app\//.test(firstLine))
    return {
      delimiter: ' ',
      hasHeader: false,
      names: ALB_COLUMNS,
      timeField: 'time',
      doubleColumns: /_processing_time$/,
      textColumns: /_list$|^conn_/,
    };
  const isFlowLog = /^[a-z-]+( [a-z-]+)+$/.test(firstLine) && /\b(srcaddr|interface-id)\b/.test(firstLine);
  return isFlowLog ? { delimiter: ' ', hasHeader: true, timeField: 'start', textColumns: /-id$/ } : undefined;
}
