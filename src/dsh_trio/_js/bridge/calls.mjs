// Tools, approvals and the gate before each tool: asked in the runtime, answered in Python.

const TEXT_OUTPUT = {
  schema: { type: 'string' },
  render: (_arguments, text) => [{ type: 'text', text }],
}

export class Calls {
  #ctx
  #transport
  #lastToken = 0

  constructor(ctx, transport, { tools, approve, before_tool: beforeTool }) {
    this.#ctx = ctx
    this.#transport = transport
    this.register(ctx, tools)
    if (approve) this.#forwardApprovals()
    if (beforeTool) this.#forwardGate()
  }

  /** Register tools in a scope, and return the function that takes them out again. */
  register(scope, tools) {
    const taken = tools.find(({ name }) => this.#ctx.tools.get(name))
    if (taken) throw new Error(`the agent already has a tool named "${taken.name}"`)
    const disposers = tools.map(({ name, description, parameters, rootOnly }) =>
      scope.tools.register({
        name,
        description,
        parameters,
        output: TEXT_OUTPUT,
        isConcurrencySafe: () => !rootOnly,
        execute: async (_arguments, exec) => {
          const { ok, text, concludes } = await this.#ask('tool', exec)
          if (!ok) throw new Error(text)
          if (concludes) exec.concludeTurn()
          return text
        },
      }),
    )
    return () => Promise.all(disposers.map((dispose) => dispose()))
  }

  #forwardGate() {
    // First in line, so that no other listener can allow a call without asking.
    const gate = async (exec, next) => {
      const { ok, text } = await this.#ask('before_tool', exec)
      return ok ? next() : { kind: 'deny', reason: text }
    }
    this.#ctx.on('tools/pre-execute', gate, { prepend: true })
  }

  #forwardApprovals() {
    // An approval names its call but does not carry the arguments.
    const argumentsByCall = new WeakMap()
    const remember = (exec, next) => {
      const session = exec.agent?.session
      if (session) {
        if (!argumentsByCall.has(session)) argumentsByCall.set(session, new Map())
        argumentsByCall.get(session).set(exec.callId, exec.arguments)
      }
      return next()
    }
    this.#ctx.on('tools/pre-execute', remember, { prepend: true })
    this.#ctx.on('session/event', (session, event) => {
      if (event.type === 'step/end') argumentsByCall.delete(session)
    })
    this.#ctx.on('approval/request', async ({ agent, toolName, callId, reason, signal }) => {
      const known = argumentsByCall.get(agent.session)?.get(callId)
      const { ok } = await this.#ask(
        'approve',
        { agent, name: toolName, arguments: known, signal },
        reason,
      )
      return ok ? 'allowed-once' : 'rejected'
    })
  }

  async #ask(kind, { agent, name, arguments: values, signal }, reason) {
    const token = ++this.#lastToken
    // As text, so that neither depth nor a lone surrogate can cost the whole frame.
    const call = { sessionId: agent?.id ?? '', kind, token, name, reason }
    call.arguments = JSON.stringify(values ?? {})
    try {
      return await this.#transport.request('trio/call', call, signal)
    } catch (error) {
      this.#transport.notify('trio/abort', { token })
      throw error
    }
  }
}
