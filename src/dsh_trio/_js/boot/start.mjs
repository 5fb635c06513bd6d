// Work that the runtime does at each start, although the result is always the same.

import { forEach } from './amend.mjs'

const PACKED = '/snapshot/'

/** What depends only on the executable's own files is kept in `known`. */
export function rememberedStart(known) {
  function remember(key, find) {
    if (!known.has(key)) known.set(key, JSON.stringify(find()))
    return JSON.parse(known.get(key))
  }
  const functions = {
    collectInstallationScopePackages: (scan) => (anchor, skipped) => {
      if (!anchor.startsWith(PACKED)) return scan(anchor, skipped)
      const tables = remember(`packages ${anchor} ${[...skipped]}`, () => {
        const { packageDirs, declarers, versions } = scan(anchor, skipped)
        return [[...packageDirs], [...declarers], [...versions]]
      })
      const [packageDirs, declarers, versions] = tables.map((pairs) => new Map(pairs))
      return { packageNames: new Set(packageDirs.keys()), packageDirs, declarers, versions }
    },
    getDshRuntimeVersion: (read) => () => remember('version', read),
    loadOverlayPatches: (read) => (program, file) =>
      file.startsWith(PACKED)
        ? remember(`patches ${file}`, () => read(program, file))
        : read(program, file),
    canonicalPath: (find) => (path) =>
      path.startsWith(PACKED) ? remember(`path ${path}`, () => find(path)) : find(path),
  }
  return { 'dsh-app-boot': { functions } }
}

/** Each sorts a list that nothing reads, and for that alone the rules of English are loaded. */
export const UNSORTED = forEach('session-format-v0-to-v1 session-format-v1-to-v2', {
  cut: '.sort((left, right) => left.localeCompare(right, "en"))',
})

/** With no plugins but the runtime's and ours, none can be for another release. */
export const STOCK_START = {
  'dsh-app-boot': {
    functions: {
      evaluatePluginCompatibility: () => () => undefined,
      prepareProfileEntries: () => (_, rows) =>
        structuredClone(rows.filter(({ disabled }) => disabled !== true)),
    },
  },
}
