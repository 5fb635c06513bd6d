// Opens, saves and closes the client's sessions.

import { real, repositoryOf } from '../plugins/folders.mjs'
import { Claims } from './claims.mjs'
import { busy, invalid, notFound, unsupported } from './errors.mjs'
import { saveTitle } from './logs.mjs'
import { Lookup } from './lookup.mjs'
import { routeOf } from './options.mjs'
import { BY_USER, plain } from './services.mjs'

export class Sessions {
  #ctx
  #server
  #opening = new Set()
  lookup = new Lookup()
  /** The sessions whose title the list may not know yet. */
  #retitled = new WeakSet()

  constructor(ctx, server) {
    this.#ctx = ctx
    this.#server = server
    this.claims = new Claims(plain(ctx, 'sessionPersistence')?.root)
    ctx.on('session/event', (session, { type }) => {
      if (type === 'session/title') this.#retitled.add(session)
    })
  }

  isClients = (id) => this.#opening.has(id) || this.#server.sessions.has(id)

  /** The agent of a session that is open. */
  get(id) {
    return this.#server.sessions.get(id)?.handle.agent
  }

  /** Open a session, stored or new. A new one gets the workspace `cwd`, and is a child of `parent`. */
  async open({ sessionId: id, cwd, parent, new: isNew }) {
    const wasOpen = this.get(id) && { agent: this.get(id), created: false }
    const { agent, created } = wasOpen ?? (await this.#resumeOrCreate(id, cwd, parent, isNew))
    const workspace = agent.session.header.cwd
    if (cwd && cwd !== workspace && real(cwd) !== real(workspace)) {
      if (!wasOpen) await this.close(id) // The client takes the error to mean that it stayed shut.
      throw invalid(`session "${id}" has the workspace ${workspace}, not ${cwd}`)
    }
    return { agent, created }
  }

  create(id, options) {
    return this.#adopt(id, () => this.#startNew(id, options))
  }

  async resume(id) {
    return this.get(id) ?? this.#adopt(id, () => this.#startStored(id))
  }

  /** Do `work` on a stored session, save it, and leave it open only if it was. */
  async borrow(id, work) {
    const wasOpen = Boolean(this.get(id))
    const agent = await this.resume(id)
    try {
      const result = await work(agent)
      await this.save(agent)
      return result
    } finally {
      if (!wasOpen) await this.close(id)
    }
  }

  async save({ session }) {
    await this.#ctx.sessions.flush(session)
    if (!this.#retitled.delete(session)) return
    const title = this.#ctx.get('sessionTitle')?.get(session)?.title
    if (title) saveTitle(plain(this.#ctx, 'sessionPersistence'), session.header, title)
  }

  async close(id) {
    const record = this.#server.sessions.get(id)
    this.#server.sessions.delete(id)
    try {
      await record?.handle.dispose()
    } finally {
      this.claims.release(id)
    }
  }

  async setTitle({ sessionId, text }) {
    const titles = this.#ctx.get('sessionTitle')
    if (!titles) throw unsupported('this runtime keeps no titles')
    // The runtime would cut it short in silence.
    const limit = titles.config?.maxTitleBytes
    if (Buffer.byteLength(text) > limit) throw invalid(`a title has at most ${limit} bytes`)
    return this.borrow(sessionId, ({ session }) => {
      try {
        return { title: titles.rename(session, text).title }
      } catch (error) {
        throw invalid(error.message)
      }
    })
  }

  async #followDirectory(child, parent) {
    const directories = this.#ctx.get('workingDirectory')
    // A child that was given a workspace of its own starts there.
    if (!directories || parent?.session.header.cwd !== child.session.header.cwd) return
    if (directories.get(parent.session) === directories.get(child.session)) return
    await directories.set(child, await directories.ensure(parent))
  }

  /** Both are tried under one claim, so that one search of the workspaces is enough. */
  async #resumeOrCreate(id, cwd, parent, isNew) {
    let created = false
    const resume = () => this.#startStored(id)
    const create = async () => {
      const usual = this.#ctx.sessions.get(parent)?.header.cwd ?? this.#server.cwd
      const meta = { cwd: withinCheckout(cwd ?? usual), ...(parent && { parentSession: parent }) }
      const handle = await this.lookup.knowingAbsent(id, () => this.#startNew(id, { meta }))
      created = true
      return handle
    }
    const agent = await this.#adopt(id, () =>
      isNew
        ? create().catch(onlyIf('already exists', resume))
        : resume().catch(onlyIf(notFound(id).message, create)),
    )
    if (parent && created) await this.#followDirectory(agent, this.#ctx.agents.get(parent))
    return { agent, created }
  }

  async #startNew(sessionId, options) {
    const persistence = plain(this.#ctx, 'sessionPersistence')
    // Before 0.1.5 a stored id fails only at the first save, and no event means no file.
    if (persistence && !persistence.open) {
      if (await persistence.loadStored?.(sessionId)) {
        throw new Error(`session "${sessionId}" already exists`)
      }
      options = { seed: [], ...options }
    }
    const agentOptions = routeOf(this.#server)
    return this.#server.ctx.agents.create({ sessionId, agentOptions, ...options })
  }

  async #startStored(id) {
    if (!this.#ctx.get('sessionPersistence')) throw notFound(id)
    const agentOptions = routeOf(this.#server)
    const handle = await this.#server.ctx.agents.resume({ resumeSessionId: id, agentOptions })
    // A prompt left queued by a crash has had its error, and must not run ahead of the next one.
    handle.agent.cancel(BY_USER)
    return handle
  }

  async #adopt(id, start) {
    if (this.#server.shuttingDown) throw new Error('SDK server is shutting down')
    if (this.#opening.has(id)) throw busy(id)
    this.claims.take(id)
    this.#opening.add(id)
    try {
      const handle = await start()
      this.#server.sessions.set(id, { handle })
      this.#retitled.add(handle.agent.session)
      return handle.agent
    } catch (error) {
      this.claims.release(id)
      throw error
    } finally {
      this.#opening.delete(id)
    }
  }
}

const onlyIf = (ending, instead) => (error) => {
  if (error.message.endsWith(ending)) return instead()
  throw error
}

/** The runtime looks for a checkout's instructions above the path as it is spelt, past no link. */
function withinCheckout(folder) {
  const target = real(folder)
  const checkout = target !== folder && repositoryOf(target)
  return checkout && checkout !== real(repositoryOf(folder) ?? '/') ? target : folder
}
