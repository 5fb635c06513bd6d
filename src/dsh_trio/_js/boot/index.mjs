// Shortcuts through the start of the packed runtime. This runs before the packer's own set-up.
//
// Built-in modules are never imported here: that would freeze their named exports before the
// packer has replaced some of them.

import { QUICK_MISSES } from './absent.mjs'
import { loadAddonAlone } from './addon.mjs'
import { amendModules } from './amend.mjs'
import { compressSmallInputsAtOnce } from './compress.mjs'
import { DEFERRED, deferHtmlParser } from './defer.mjs'
import { rememberManifest } from './manifest.mjs'
import { readMetadataAtOnce } from './metadata.mjs'
import { MIGRATION_IN_PROCESS } from './migration.mjs'
import { REUSED_PROXIES } from './proxies.mjs'
import { openMemory, rememberResolutions } from './resolve.mjs'
import { QUICK_SAVES } from './saves.mjs'
import { SETTLED_SCHEMAS } from './schemas.mjs'
import { rememberedStart, STOCK_START, UNSORTED } from './start.mjs'
import { PLAIN_VALUES } from './values.mjs'

const Module = process.getBuiltinModule('node:module')

// Its modules are amended, as we have read each function that is replaced, and all its callers.
const KNOWN_RELEASE = '0.2.1rc2'

/** `isStock` says that the profile has no plugins but the runtime's and ours. */
export function speedUp({ cache, release, isStock }, replaceFile) {
  loadAddonAlone(cache, replaceFile)
  compressSmallInputsAtOnce()
  readMetadataAtOnce()
  const known = openMemory(cache, replaceFile)
  // A first start resolves every import, and would remember many entries that no later one needs.
  if (known.size) rememberManifest(known)

  // The first hooks that anyone registers are the packer's, for its virtual file system.
  const register = Module.registerHooks
  if (!register) return
  Module.registerHooks = (hooks) => {
    Module.registerHooks = register
    if (hooks.resolve?.name !== 'vfsResolveHook' || !hooks.load) return register(hooks)
    return register({
      resolve: rememberResolutions(hooks.resolve, known),
      load: release === KNOWN_RELEASE ? amended(hooks.load, known, isStock) : hooks.load,
    })
  }
}

function amended(load, known, isStock) {
  deferHtmlParser()
  const start = [...DEFERRED, rememberedStart(known), UNSORTED, isStock ? STOCK_START : {}]
  const turns = [...PLAIN_VALUES, SETTLED_SCHEMAS, REUSED_PROXIES, QUICK_SAVES, QUICK_MISSES]
  return amendModules(load, [...start, ...turns, MIGRATION_IN_PROCESS])
}
