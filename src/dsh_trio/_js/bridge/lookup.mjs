// Finds a stored session without opening every workspace's folder, as the runtime does.
// The runtime's own code still decides: it is only shown fewer folders.

import { existsSync } from 'node:fs'
import { opendir } from 'node:fs/promises'
import { dirname, join, sep } from 'node:path'
import { entriesOf, folderName, isFiles } from './logs.mjs'

const SAMPLE = 8

export class Lookup {
  /** The ids that no workspace held a moment ago, while their sessions are being created. */
  #absent = new Set()
  /** For each such id, the only workspace's folder that could hold it. */
  #only = new Map()

  /** Await `create()` for an id that was just made up, or just searched for in vain. */
  knowingAbsent(id, create) {
    this.#absent.add(id)
    return create().finally(() => this.#absent.delete(id))
  }

  /** Take over the searches of `persistence`, if they have the shape that we expect. */
  install(persistence) {
    const { findLog, checkRootEncoding, create, listSessionDirs } = persistence ?? {}
    const needed = [findLog, checkRootEncoding, create, listSessionDirs]
    if (!isFiles(persistence) || !needed.every(Boolean)) return
    const seeing = (workspaces) =>
      Object.assign(Object.create(persistence), { listProjectDirs: async () => workspaces })

    persistence.findLog = (id, ...rest) =>
      findLog.call(seeing(this.#only.get(id) ?? holding(persistence, id)), id, ...rest)

    const lookup = this
    persistence.create = async function (header, ...rest) {
      const { id, origin } = header
      if (lookup.#absent.has(id) || origin === 'subagent') {
        lookup.#only.set(id, [dirname(dirname(persistence.locate(header).path))])
      }
      try {
        return await create.call(this, header, ...rest)
      } finally {
        lookup.#only.delete(id)
      }
    }

    // Every runtime refuses to mix compressed and plain logs, so a few tell what all are.
    persistence.checkRootEncoding = async () => {
      const view = seeing(await someWorkspaces(persistence.root))
      view.listSessionDirs = async (...args) =>
        (await listSessionDirs.apply(persistence, args)).slice(0, SAMPLE)
      return checkRootEncoding.call(view)
    }
  }
}

/** Another program may have stored it at any time, so no index could stand in for looking. */
function holding(persistence, id) {
  const { root } = persistence
  const name = sep + folderName(persistence, id)
  const workspaces = entriesOf(root).map((workspace) => root + sep + workspace)
  return workspaces.filter((workspace) => existsSync(workspace + name))
}

/** A few workspaces' folders that are not empty. */
async function someWorkspaces(root) {
  if (!existsSync(root)) return []
  const found = []
  for await (const entry of await opendir(root)) {
    const folder = join(root, entry.name)
    if (entry.isDirectory() && entriesOf(folder).length) found.push(folder)
    if (found.length === SAMPLE) break
  }
  return found
}
