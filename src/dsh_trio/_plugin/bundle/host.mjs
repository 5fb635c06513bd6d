// The plugin's host half: connects the heal hook and the settings page to the Python healer.
import { join } from 'node:path'
import { composeEntries, loadOptionalPatches } from '@deepseek-ai/dsh-app-boot'
import z from '@deepseek-ai/schemastery'
import { installHeal } from './heal.mjs'
import { HealerProcess, log } from './healer.mjs'

const ROW = { id: 'missing-stop-heal', name: 'dsh-trio-heal' }
const SDK_BRIDGE_ROW = 'dsh-trio-bridge'
const KEPT_REPORTS = 50

export const inject = ['loader']

// The healer checks the rules. This schema only lets the page save them, and it accepts
// anything, so that a bad hand edit cannot unload the page that would explain it.
export const Config = z.any().default({}).volatile?.()

export function apply(ctx) {
  const profile = ctx.get('profileContext')
  if (!profile) return log('this runtime is too old for the plugin, which needs 0.2.1')

  const reports = []
  const healer = new HealerProcess((report) => {
    reports.unshift({ ...report, time: Date.now() })
    reports.splice(KEPT_REPORTS)
  })
  ctx.effect(() => () => healer.close())

  const withRow = (params) => ({ ...params, row: readRow(profile) })
  const peer = {
    request: (method, params) =>
      healer.request(method, method === 'trio/heal/match' ? withRow(params) : params),
    notify: (method, params) => healer.notify(method, params),
  }
  // The hook that is installed first gets to heal. Let that be the SDK's, if it is here, so that
  // its caller learns of the repair. It is in place before the first agent is.
  if ([...ctx.loader.entries()].some(({ options }) => options.id === SDK_BRIDGE_ROW)) {
    ctx.once('agent/created', () => void installHeal(ctx, peer), { global: true })
  } else {
    installHeal(ctx, peer)
  }

  async function status() {
    const answer = await healer.request('plugin/status', withRow({})).catch(() => null)
    return { ...answer, running: answer !== null, failure: healer.failure, reports }
  }

  // Rules can be saved while the healer is down; it checks them when it is back.
  const check = ({ rules }) => healer.request('plugin/check', { rules }).catch(() => ({}))

  // Only a web profile has `connection`. It lets in none but the signed-in browser.
  ctx.inject(['connection'], ({ connection }) => {
    for (const [name, answer] of Object.entries({ status, check })) {
      connection.fetch.register({
        path: `/api/dsh-trio-heal/${name}`,
        methods: ['POST'],
        requestBody: 'buffered',
        fetch: async (request) => Response.json(await answer(await request.json())),
      })
    }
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
