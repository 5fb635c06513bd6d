// The plugin's host half: connects the heal hook and the settings page to the Python healer.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { composeEntries, loadOptionalPatches } from '@deepseek-ai/dsh-app-boot'
import z from '@deepseek-ai/schemastery'
import { installHeal } from './heal.mjs'
import { HealerProcess } from './healer.mjs'

const ROW = { id: 'missing-stop-heal', name: 'dsh-trio-heal' }
const KEPT_REPORTS = 50

export const inject = ['profileContext']

// The healer checks the rules. This schema only lets the page save them, and it accepts
// anything, so that a bad hand edit cannot unload the page that would explain it.
export const Config = z.any().default({}).volatile()

export function apply(ctx) {
  const { command } = JSON.parse(readFileSync(new URL('healer.json', import.meta.url), 'utf8'))
  const reports = []
  const healer = new HealerProcess(command, (report) => {
    reports.unshift({ ...report, time: Date.now() })
    reports.splice(KEPT_REPORTS)
  })
  ctx.effect(() => () => healer.close())

  const withRow = (params) => ({ ...params, row: readRow(ctx.profileContext) })
  installHeal(ctx, {
    request: (method, params, signal) =>
      healer.request(method, method === 'trio/heal/match' ? withRow(params) : params, signal),
    notify: (method, params) => healer.notify(method, params),
  })

  async function status() {
    const answer = await healer.request('plugin/status', withRow({})).catch(() => null)
    return { ...answer, running: answer !== null, failure: healer.failure, reports }
  }

  // Rules can be saved while the healer is down; it checks them when it is back.
  const check = (rules) => healer.request('plugin/check', { rules }).catch(() => ({}))

  ctx.inject(['connection', 'webServer'], (web) => {
    web.connection.rpc.handle('/dsh-trio-heal', async (method, params) => ({
      ok: true,
      value: await (method === 'check' ? check(params.rules) : status()),
    }))
  })
  status() // start now, so that the first chat does not wait and a fault is logged at boot
}

// From disk, not from the plugin's config: that lags behind an edit, and in the sdk profile
// it never follows one.
function readRow({ patchPath, home, overlays }) {
  try {
    const files = [patchPath, join(home, 'cordis.patch.yml')]
    const layers = files.map((file) => loadOptionalPatches('dsh', file) ?? [])
    const rows = composeEntries([[{ insert: [ROW] }], ...layers, overlays])
    return { json: JSON.stringify(rows.filter(({ id }) => id === ROW.id)) }
  } catch (error) {
    // The later lines quote the file, which may hold secrets.
    return { error: error.message.split('\n')[0] }
  }
}
