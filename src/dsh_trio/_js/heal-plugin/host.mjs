// The plugin's host half: connects the heal hook and the settings page to the Python healer.
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { loadOptionalPatches } from '@deepseek-ai/dsh-app-boot'
import z from '@deepseek-ai/schemastery'
import { HealerProcess, log } from './child.mjs'
import { installHeal } from './heal.mjs'

const SDK_BRIDGE_ROW = 'dsh-trio-bridge'
const KEPT_REPORTS = 50
const BOM = '\ufeff'

export const inject = ['loader']

// The healer checks the rules. This schema accepts anything, so that a bad hand edit cannot
// unload the page that would explain it.
export const Config = z.any().default({}).volatile?.()

// Some edits make the runtime apply the plugin anew. These outlive that, so that a reply which is
// streaming just then is still repaired. The first two also outlive the healer's process.
let lastGood = []
let reports = []
const healer = new HealerProcess(record)

export function apply(ctx) {
  const profile = ctx.get('profileContext')
  if (!profile) return log('this runtime is too old for the plugin, which needs 0.2.1')

  ctx.effect(() => healer.use())

  async function askWithRules(method, params, row = readRow(profile)) {
    const answer = await healer.request(method, { ...params, row, lastGood })
    lastGood = answer.rules
    return answer
  }

  const providers = () => (ctx.get('llm')?.listProviders() ?? []).map(({ id }) => id)
  const peer = {
    request: (method, params) =>
      method === 'trio/heal/match'
        ? askWithRules(method, { ...params, providers: providers() })
        : healer.request(method, params),
    notify: (method, params) => healer.notify(method, params),
  }
  // The hook that is installed first gets to heal. Let that be the SDK's, if it is here, so that
  // its caller learns of the repair. It is in place before the first agent is.
  if ([...ctx.loader.entries()].some(({ options }) => options.id === SDK_BRIDGE_ROW)) {
    ctx.once('agent/created', () => void installHeal(ctx, peer), { global: true })
  } else {
    installHeal(ctx, peer)
  }

  async function status(params) {
    const answer = await askWithRules('plugin/status', { ...params, reports }).catch(() => null)
    return { reports, ...answer, running: answer !== null, failure: healer.failure }
  }

  async function save(params) {
    const row = readRow(profile)
    const plan = await askWithRules('plugin/save', params, row).catch(() => ({ refused: 'down' }))
    if (plan.refused) return plan
    try {
      await removeBom(profile)
      await ctx.get('configEditor').edit(ctx.fiber.entry, () => {
        if (!isDeepStrictEqual(readRow(profile), row)) throw new Error('the file has just changed')
        return { rules: plan.write }
      })
      return plan
    } catch (error) {
      return { refused: 'failed', cause: firstLine(error) }
    }
  }

  // Only a web profile has `connection`. It lets in none but the signed-in browser.
  ctx.inject(['connection'], ({ connection }) => {
    for (const [name, answer] of Object.entries({ status, save })) {
      connection.fetch.register({
        path: `/api/dsh-trio-heal/${name}`,
        methods: ['POST'],
        requestBody: 'buffered',
        fetch: async (request) => Response.json(await answer(await request.json())),
      })
    }
  })
  status({}) // start now, so that the first chat does not wait and a fault is logged at boot
}

/** Equal reports are counted as one, or a provider's retries would push all others out. */
function record(report) {
  const id = JSON.stringify(report)
  const count = (reports.find((other) => other.id === id)?.count ?? 0) + 1
  const others = reports.filter((other) => other.id !== id)
  reports = [{ ...report, id, count, time: Date.now() }, ...others].slice(0, KEPT_REPORTS)
}

// From disk, not from the plugin's config: that lags behind an edit, and in the sdk profile
// it never follows one.
function readRow({ patchPath, home, overlays }) {
  const files = [patchPath, join(home, 'cordis.patch.yml')].map(readLayer)
  return { layers: [...files, { file: '--patch', text: '', json: JSON.stringify(overlays) }] }
}

function readLayer(file) {
  let text = ''
  try {
    if (existsSync(file)) text = withoutBom(readFileSync(file, 'utf8'))
    return { file, text, json: JSON.stringify(loadOptionalPatches('dsh', file) ?? []) }
  } catch (error) {
    return { file, text, error: firstLine(error) }
  }
}

/** The runtime boots from a file with a byte order mark, but its editor cannot parse one. */
async function removeBom({ dir, patchPath }) {
  const { withFileLock, writeFileAtomic } = await import('@deepseek-ai/dsh-atomic-write')
  await withFileLock(join(dir, 'package.json'), async () => {
    const text = existsSync(patchPath) ? readFileSync(patchPath, 'utf8') : ''
    if (text.startsWith(BOM)) await writeFileAtomic(patchPath, withoutBom(text), { mode: 0o600 })
  })
}

const withoutBom = (text) => (text.startsWith(BOM) ? text.slice(1) : text)

// The later lines of a parser's error quote the file, which may hold secrets.
const firstLine = (error) => error.message.split('\n')[0]
