/** Imply's versions are a year and a month, such as 2026.04. */
export function isAtLeast(version: string, druidMajor: number, implyVersion: string): boolean {
  const major = parseInt(version);
  return major > 2000 ? version.localeCompare(implyVersion, 'en', { numeric: true }) >= 0 : major >= druidMajor;
}
