// At each start the packer parses its list of all the files in the executable, and builds a tree of
// their folders. A start reads few of them, so their entries are remembered, and the list is parsed
// only when another is asked for.

const sea = process.getBuiltinModule('node:sea')

const MANIFEST = '__pkg_manifest__'

export function rememberManifest(known) {
  const { getAsset } = sea
  let whole

  function remembered(key, find) {
    if (!known.has(key)) {
      whole ??= JSON.parse(getAsset(MANIFEST, 'utf8'))
      known.set(key, find(whole) ?? null)
    }
    return known.get(key) ?? undefined
  }

  function table(name) {
    const get = (_, path) => remembered(`${name} ${path}`, (manifest) => manifest[name][path])
    return new Proxy({}, { get, has: (_, path) => get(_, path) !== undefined })
  }

  function adopt(files, manifest) {
    for (const name of ['stats', 'offsets', 'directories']) manifest[name] = table(name)
    files._manifest = manifest
    // These tables list no keys, so no tree is built. Only this method would have walked it.
    const stock = files.realpathSync.bind(files)
    files.realpathSync = (path) => (manifest.stats[path]?.isDirectory ? path : stock(path))
  }

  sea.getAsset = (name, ...rest) => {
    if (name !== MANIFEST) return getAsset(name, ...rest)
    sea.getAsset = getAsset
    onNextAssignment('_manifest', adopt)
    return JSON.stringify(remembered(MANIFEST, ({ stats, offsets, directories, ...head }) => head))
  }
}

/** The packer exports nothing, so this is the one way to its file system. */
function onNextAssignment(property, callback) {
  Object.defineProperty(Object.prototype, property, {
    configurable: true,
    set(value) {
      delete Object.prototype[property]
      callback(this, value)
    },
  })
}
