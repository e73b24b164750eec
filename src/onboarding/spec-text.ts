import { Document, isCollection, isScalar, visit } from 'yaml';
import type { S3Object } from '../model/file.ts';

export interface Draft {
  spec: { datasource: string } & Record<string, unknown>;
  /** Said above a key, by its path with dots. */
  comments: Record<string, string>;
  /** What the user should look at. They head the file. */
  notes: string[];
  /** What only the user can decide, before the spec loads all rows. */
  choices?: string[];
  sampledFiles?: S3Object[];
}

export function tableName(text: string): string {
  return (
    text
      .replace(/[^\w.-]+/g, '_')
      .replace(/^[.-]+/, '')
      .slice(0, 100) || 'events'
  );
}

export function specText({ spec, comments, notes: remarks, choices = [] }: Draft): string {
  const notes = [...choices, ...remarks];
  const document = new Document(spec);
  // A key or a file's name may hold a line break, which must not end a comment.
  const asComment = (lines: string[]): string =>
    lines.map((line) => ` ${line.replace(/[\p{Cc}\u2028\u2029]+/gu, ' ')}`).join('\n');
  if (notes.length > 0) document.commentBefore = asComment(['To look at:', ...notes.map((note) => `- ${note}`)]);
  visit(document, {
    Scalar(key, node) {
      if (key !== 'key' && typeof node.value === 'string') node.value = node.value.replaceAll('${', () => '$${');
    },
    Pair(_, pair, ancestors) {
      const path = [...ancestors, pair].flatMap((node) =>
        'key' in node && isScalar(node.key) ? String(node.key.value) : [],
      );
      const comment = Object.hasOwn(comments, path.join('.')) ? comments[path.join('.')] : undefined;
      if (!isScalar(pair.key)) return;
      if (comment) pair.key.commentBefore = asComment(comment.split('\n'));
      pair.key.spaceBefore = path.length === 1 && path[0] !== 'datasource';
      if (isCollection(pair.value) && path.length > 1) pair.value.flow = true;
    },
  });
  return document.toString({ lineWidth: 0 });
}
