// One process at a time may have a session id open, whatever its workspace.
// The runtime's own lock is for one workspace, is taken at the first save, and is new in 0.1.5.

import { createHash } from 'node:crypto'
import { linkSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { busy } from './errors.mjs'
import { statusOf } from './marks.mjs'

export class Claims {
  #root
  #held = new Set()
  #identity = identityOf(process.pid)

  /** `root` is the folder of the stored sessions, if they are files. */
  constructor(root) {
    this.#root = root
    process.on('exit', () => {
      for (const id of this.#held) this.release(id)
    })
  }

  take(id) {
    if (!this.#root || this.#held.has(id)) return
    const file = this.#fileOf(id)
    mkdirSync(this.#root, { recursive: true, mode: 0o700 })
    if (!this.#create(file)) {
      if (isHeld(file)) throw busy(id)
      rmSync(file, { force: true })
      if (!this.#create(file)) throw busy(id)
    }
    this.#held.add(id)
  }

  release(id) {
    if (this.#held.delete(id)) rmSync(this.#fileOf(id), { force: true })
  }

  /** In one step, so that a kill never leaves a claim that names nobody. */
  #create(file) {
    const draft = `${file}.${process.pid}`
    try {
      writeFileSync(draft, this.#identity, { mode: 0o600 })
      linkSync(draft, file)
      return true
    } catch (error) {
      if (error.code === 'EEXIST') return false
      throw error
    } finally {
      rmSync(draft, { force: true })
    }
  }

  #fileOf(id) {
    return join(this.#root, `.open-${createHash('sha256').update(id).digest('hex').slice(0, 32)}`)
  }
}

function isHeld(file) {
  try {
    const owner = readFileSync(file, 'utf8')
    return owner === identityOf(Number.parseInt(owner, 10))
  } catch {
    return false // It has just been released.
  }
}

/** A live process's pid, with its start time where that is known, as pids are used again. */
function identityOf(pid) {
  if (statusOf(process.pid)) return statusOf(pid) && `${pid} ${statusOf(pid)?.started}`
  try {
    return process.kill(pid, 0) && String(pid)
  } catch {
    return undefined
  }
}
