// The processes that a run's tools started. Outside the sandbox they can outlive their command.

import { killAll, marked, newMark, statusOf, withMark } from './marks.mjs'
import { plain, wrap } from './services.mjs'

// The mark's value in a persistent shell, which serves one run after another.
const IN_SHELL = 'shell'

export class Commands {
  /** By root: its mark, the run's id for each live process group, and its persistent shells. */
  #trees = new WeakMap()
  /** By session id: the files that hold its commands' long output. */
  spilled = new Map()

  constructor(ctx, turns) {
    wrap(plain(ctx, 'subprocess'), 'spawn', (spawn, spec) => {
      if (!turns.cause) return spawn(spec)
      const { member, run } = turns.cause
      const { mark, groups } = this.#treeOf(member.root)
      const handle = spawn(withMark(spec, mark, run.id))
      groups.set(handle, run.id)
      const forget = () => groups.delete(handle)
      const ended = () => {
        this.#noteSpills(member.agent.id, handle)
        return handle.waitForExit()
      }
      handle.done.then(ended, ended).then(forget, forget)
      return handle
    })
    wrap(plain(ctx, 'subprocess'), 'spawnTerminal', async (spawn, spec) => {
      if (!turns.cause) return spawn(spec)
      const { mark, shells } = this.#treeOf(turns.cause.member.root)
      const handle = await spawn(withMark(spec, mark, IN_SHELL))
      shells.add(handle.pid)
      return handle
    })
  }

  /** Note what already runs in a persistent shell, as it is not the beginning run's to kill. */
  beginRun(root) {
    const tree = this.#trees.get(root)
    if (tree?.shells.size) tree.older = new Set(marked(tree.mark, IN_SHELL)).difference(tree.shells)
  }

  areRunning(root) {
    const tree = this.#trees.get(root)
    if (!tree) return false
    return tree.groups.size > 0 || marked(tree.mark).some((pid) => !tree.shells.has(pid))
  }

  /** Kill what one run left in a tree, or what all did. */
  async kill(root, runId) {
    const tree = this.#trees.get(root)
    if (!tree) return
    killAll(() => marked(tree.mark, runId))
    if (tree.shells.size) {
      const isOlder = (pid) => tree.older.has(pid) || tree.older.has(statusOf(pid)?.group)
      const isNew = (pid) => !tree.shells.has(pid) && !isOlder(pid)
      killAll(() => marked(tree.mark, IN_SHELL).filter(isNew))
    }
    const groups = [...tree.groups].filter(([, id]) => runId === undefined || id === runId)
    const stopping = groups.map(([handle]) => {
      handle.terminate()
      return handle.waitForExit()
    })
    await Promise.allSettled(stopping)
  }

  #treeOf(root) {
    if (!this.#trees.has(root)) {
      const tree = { mark: newMark(), groups: new Map(), shells: new Set(), older: new Set() }
      this.#trees.set(root, tree)
    }
    return this.#trees.get(root)
  }

  #noteSpills(sessionId, { collected }) {
    const files = Object.values(collected ?? {}).flatMap((stream) => stream?.spillFile ?? [])
    if (files.length)
      this.spilled.set(sessionId, [...(this.spilled.get(sessionId) ?? []), ...files])
  }
}
