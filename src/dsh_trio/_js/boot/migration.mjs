// The runtime checks a session that it has converted from an older format in a worker thread. That
// cannot load its script from the packed executable, so no such session could go on.

const files = process.getBuiltinModule('node:fs/promises')

const READER = {
  readFile: (path) => files.readFile(path),
  stat: (path) => files.stat(path, { bigint: true }),
}
let verify

export const MIGRATION_IN_PROCESS = {
  'dsh-session-persistence-jsonl': {
    functions: {
      verifyCurrentGeneration: (stock) => {
        verify = stock
        return stock
      },
      verifyCurrentGenerationInWorker: () => (path, compression, id, eventCount, prefix) =>
        verify(path, compression, id, eventCount, READER, prefix),
    },
  },
}
