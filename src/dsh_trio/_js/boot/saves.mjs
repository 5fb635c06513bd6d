// A save is up to forty file operations, one after the other. Only those that wait for the disk, or
// move many bytes, take longer than handing them to a worker thread.

const fs = process.getBuiltinModule('node:fs')
const { promisify } = process.getBuiltinModule('node:util')
// Taken before the packer wraps them, as no session is among its files.
const { closeSync, fstatSync, linkSync, mkdirSync, openSync, readdirSync, rmSync } = fs
const { writeFileSync } = fs
const [fsync, ftruncate, read, writeFile] = [fs.fsync, fs.ftruncate, fs.read, fs.writeFile].map(
  promisify,
)

const SMALL = 128 << 10

export const QUICK_SAVES = {
  'dsh-session-checkpoint-policy': { functions: { apply: withoutFirstSave } },
  'dsh-session-persistence-jsonl': {
    imports: {
      'node:fs/promises': () => ({
        ...fs.promises,
        open: async (...args) => new File(openSync(...args)),
        link: async (...args) => linkSync(...args),
        mkdir: async (...args) => mkdirSync(...args),
        readdir: async (...args) => readdirSync(...args),
        rm: async (...args) => rmSync(...args),
      }),
    },
  },
}

/**
 * It saves before each step, and again before that step's request. Before a turn's first step there
 * is only the prompt to save, which can wait for the request.
 */
function withoutFirstSave(apply) {
  const laterSteps = (save) => (place, next) => (place.step === 1 ? next() : save(place, next))
  return (ctx) => {
    const on = (name, save) => ctx.on(name, name === 'agent/pre-step' ? laterSteps(save) : save)
    apply(ctx.extend({ on }))
  }
}

/** What the runtime uses of a FileHandle. */
class File {
  constructor(fd) {
    this.fd = fd
  }

  async stat(options) {
    return fstatSync(this.fd, options)
  }

  async writeFile(data) {
    return (data.length > SMALL ? writeFile : writeFileSync)(this.fd, data)
  }

  async read(...args) {
    return read(this.fd, ...args)
  }

  async sync() {
    return fsync(this.fd)
  }

  async truncate(size) {
    return ftruncate(this.fd, size)
  }

  async close() {
    const { fd } = this
    this.fd = -1 // The number may soon be another file's.
    if (fd >= 0) closeSync(fd)
  }
}
