import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';

/** A page in Chromium. The test fails if it throws, breaks its security policy, or asks another origin for anything. */
export async function openPage(address: string) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium',
    args: ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'],
  });
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
  page.setDefaultTimeout(40_000);
  const troubles = [];
  page.on('pageerror', (error) => troubles.push(error.message));
  page.on('console', (message) => message.text().includes('Content Security Policy') && troubles.push(message.text()));
  page.on('request', (request) => new URL(request.url()).hostname !== '127.0.0.1' && troubles.push(request.url()));
  onTestFinished(async () => {
    await browser.close();
    expect(troubles).toEqual([]);
  });
  await page.goto(address);
  return page;
}

export const getButton = (scope, name: string) => scope.getByRole('button', { name, exact: true });

/** Expects the page to fit a phone's width. With SCREENSHOTS=directory, saves it wide and narrow, light and dark. */
export async function checkLayout(page, name: string) {
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 860 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBeLessThanOrEqual(width);
    for (const colorScheme of process.env.SCREENSHOTS ? ['dark', 'light'] : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({
        path: join(process.env.SCREENSHOTS, `${name}-${width}-${colorScheme}.png`),
        fullPage: true,
      });
    }
  }
}
