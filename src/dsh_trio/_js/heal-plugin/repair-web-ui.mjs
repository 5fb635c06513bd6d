// The 0.2.1rc2 wheel packs one package where the web UI's workspace row cannot find it, so the
// UI loads but cannot open a chat. This does nothing where that row is absent or imports well.
import { registerHooks } from 'node:module'

const ROW = 'workspace-controller'
const MISPLACED = '@deepseek-ai/dsh-host-directory-picker'
const PACKED_BENEATH = '@deepseek-ai/dsh-host-directory-picker-browse'

export const inject = ['loader']

export async function apply(ctx) {
  const entry = [...ctx.loader.entries()].find(({ options }) => options.id === ROW)
  if (!entry || entry.disabled || !(await lacksPackage(entry))) return
  const holder = import.meta.resolve(PACKED_BENEATH)
  registerHooks({
    resolve(specifier, context, next) {
      if (specifier === MISPLACED) return next(specifier, { ...context, parentURL: holder })
      const found = next(specifier, context)
      // Node remembers a failed import by its URL, so the second try needs a new one.
      return specifier === entry.options.name ? { ...found, url: `${found.url}?repaired` } : found
    },
  })
  await entry.refresh()
}

async function lacksPackage(entry) {
  try {
    await entry.parent.tree.import(entry.options.name)
    return false
  } catch (error) {
    return String(error.message).includes(`'${MISPLACED}'`)
  }
}
