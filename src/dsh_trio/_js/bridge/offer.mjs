// The tools that an agent has in a turn: its run's own, and the built-in ones that the run allows.

import { invalid } from './errors.mjs'
import { admit } from './images.mjs'
import { plain, wrap } from './services.mjs'

// How a subagent hands its result back. They can do nothing else.
const RETURN_TOOLS = ['structured_output', 'report']

export class Offer {
  #ctx
  #calls
  #turns
  #spared
  /** By agent: its registered tools as JSON, how to take them out, and which names it may see. */
  #offers = new WeakMap()
  /** The blocks of a result that has images, by the arguments of its call. */
  #richResults = new WeakMap()

  /** `spared` are the built-in tools whose rows the launch left out, as no agent may have them. */
  constructor(ctx, turns, calls, spared = []) {
    this.#spared = spared
    this.#ctx = ctx
    this.#calls = calls
    this.#turns = turns
    // Offering, describing and calling all read this view. `tools.restrict` would miss the tools
    // that a plugin gives to one agent.
    wrap(plain(ctx, 'tools'), 'view', (inner, scope) => {
      const view = inner(scope)
      const allows = scope && this.#offers.get(scope)?.allows
      if (allows)
        for (const name of view.visible.keys()) if (!allows(name)) view.visible.delete(name)
      return view
    })
  }

  builtinTools() {
    return [...this.#ctx.tools.schemas().map(({ name }) => name), ...this.#spared].sort()
  }

  check({ tools, builtinTools: named }) {
    const exists = (name) => this.#ctx.tools.get(name)
    const unknown = named?.find((name) => !exists(name))
    if (unknown !== undefined) {
      const known = this.builtinTools().join(', ')
      throw invalid(`there is no built-in tool named "${unknown}"; there are: ${known}`)
    }
    const isTaken = (name) => name === 'run_code' || (named ? named.includes(name) : exists(name))
    const taken = tools.find(({ name }) => isTaken(name))
    if (taken) throw invalid(`the agent already has a tool named "${taken.name}"`)
  }

  async apply({ agent, parent, run }) {
    const offer = this.#offers.get(agent) ?? { json: '[]', disposers: [] }
    this.#offers.set(agent, offer)
    const tools = run.tools.filter((tool) => !(parent && tool.rootOnly))
    const json = JSON.stringify(tools)
    if (json !== offer.json) {
      offer.json = undefined
      await Promise.all(offer.disposers.splice(0).map((dispose) => dispose()))
      for (const tool of tools) offer.disposers.push(agent.ctx.tools.register(this.#define(tool)))
      offer.json = json
    }
    if (run.builtinTools) {
      const own = tools.map(({ name }) => name)
      const allowed = new Set([...run.builtinTools, ...own, ...(parent ? RETURN_TOOLS : [])])
      offer.allows = (name) => allowed.has(name)
    } else {
      const useless = await this.#uselessTools(agent, run)
      offer.allows = (name) => !useless.includes(name)
    }
  }

  async #uselessTools(agent, run) {
    // Leaving plan mode needs a person at the web page.
    const useless = ['exit_plan_mode']
    if (!run.images) useless.push('read_image')
    if (!(await this.#hasSkills(agent))) useless.push('skill')
    return useless.filter((name) => !run.tools.some((tool) => tool.name === name))
  }

  async #hasSkills(agent) {
    const { session } = agent
    const cwd = this.#ctx.get('workingDirectory')?.get(session) ?? session.header.cwd
    const found = await this.#ctx.get('skills')?.snapshot({ cwd, scope: agent })
    return found && (!found.complete || found.skills.length > 0)
  }

  #define({ name, description, parameters, rootOnly }) {
    return {
      name,
      description,
      parameters,
      output: {
        schema: { type: 'string' },
        render: (values, text) => this.#richResults.get(values) ?? [{ type: 'text', text }],
      },
      isConcurrencySafe: () => !rootOnly,
      execute: (values, exec) => this.#execute(values, exec),
    }
  }

  async #execute(values, exec) {
    const { ok, text, concludes, content } = await this.#calls.ask('tool', exec)
    if (!ok) throw new Error(text)
    if (content?.length) {
      const { images, route } = this.#turns.runOf(exec.agent)
      if (!images && content.some(({ type }) => type === 'image')) {
        throw new Error(`${exec.name} returned an image, but the model ${route.model} takes none`)
      }
      this.#richResults.set(values, await admit(this.#ctx, content))
    }
    if (concludes) exec.concludeTurn()
    return text ?? ''
  }
}
