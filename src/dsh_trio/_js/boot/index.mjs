// Shortcuts through the start of the packed runtime. This runs before the packer's own set-up.
//
// Built-in modules are never imported here: that would freeze their named exports before the
// packer has replaced some of them.

import { loadAddonAlone } from './addon.mjs'
import { compressSmallInputsAtOnce } from './compress.mjs'
import { deferLibraries } from './defer.mjs'
import { rememberManifest } from './manifest.mjs'
import { readMetadataAtOnce } from './metadata.mjs'
import { openMemory, rememberPackageScan, rememberResolutions } from './resolve.mjs'

const Module = process.getBuiltinModule('node:module')

export function speedUp(cache, replaceFile) {
  // Unlike NODE_COMPILE_CACHE, this call does not reach child processes.
  Module.enableCompileCache?.(`${cache}/compiled`)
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
      load: rememberPackageScan(deferLibraries(hooks.load), known),
    })
  }
}
