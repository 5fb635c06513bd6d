// Before each request the runtime looks for instruction files, skills and checkouts in some twenty
// places. To find that one is missing it resolves the path piece by piece, with an error for each.

const { statSync } = process.getBuiltinModule('node:fs')

const ORIGINAL = Symbol.for('cordis.original')
const LOCAL_FILE_SYSTEMS = ['LocalFileSystem', 'SandboxedFileSystem']
const ABSENT = Object.freeze({ kind: 'absent' })

const unlessMissing = (answer) => (stock) => async (path, files, signal) =>
  isMissing(path, files) ? answer : stock(path, files, signal)

export const QUICK_MISSES = {
  'dsh-agent-instructions': {
    functions: { existsAsMarker: unlessMissing(false), fsStatFile: unlessMissing(ABSENT) },
  },
  'dsh-skill-filesystem': {
    functions: {
      pathExistsInFileSystem: unlessMissing(false),
      fsListDir: (stock) => async (files, path) =>
        isMissing(path, files) ? [] : stock(files, path),
    },
  },
}

/** A plugin may have put the agent's files on another machine, or inside the executable. */
function isMissing(path, files) {
  const isLocal = LOCAL_FILE_SYSTEMS.includes(files?.[ORIGINAL]?.constructor.name)
  try {
    return isLocal && !path.startsWith('/snapshot/') && !statSync(path, { throwIfNoEntry: false })
  } catch {
    return false // The runtime's own way says what is wrong.
  }
}
