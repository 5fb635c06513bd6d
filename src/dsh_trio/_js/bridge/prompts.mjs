// What the model is told besides the conversation: the system prompt and the runtime's notes.

import { authorOf, plain, wrap } from './services.mjs'

const PERSONA = ['deployment:persona-prefix', 'deployment:persona']
// A variable's value is the one thing that the runtime's templating leaves alone.
const VARIABLE = 'dsh_trio_system_prompt'
const MCP_READERS = ['list_mcp_resources', 'list_mcp_resource_templates', 'read_mcp_resource']
// Unlike the other tools' instructions, these stay when their tools go.
const TOOLS_OF_SECTION = {
  'tool:bash': ['bash'],
  'tool:pwsh': ['pwsh'],
  'tool:goal': ['create_goal', 'update_goal'],
  'tool:jobs': ['job_output', 'job_kill'],
  'tool:ralph': ['ralph'],
  'tool:workflow': ['workflow'],
  'mcp-resource-servers': MCP_READERS,
}
const NOTE_WRITERS = ['agent-instructions', 'repeat-tool-reminder', 'time-context']

export function personaOf(ctx) {
  const sections = ctx.get('systemPrompt')?.layers?.global?.sections?.values() ?? []
  return [...sections].find(({ name }) => PERSONA.includes(name))
}

/** With no built-in tools, the model gets only what the program wrote. */
const isBare = (run) => run.builtinTools?.length === 0

/** The runtime sends a skill whenever a prompt has its name after a slash. */
function isWithheld(author, run) {
  if (author === 'skill-invocation') return !run.builtinTools.includes('skill')
  return isBare(run) && NOTE_WRITERS.includes(author)
}

/** Whether a section of the system prompt is about nothing but tools that are not on offer. */
function isAboutOthers(section, tools) {
  const server = /^mcp:(.*)/.exec(section)?.[1]
  if (!server) return TOOLS_OF_SECTION[section]?.every((name) => !tools.includes(name))
  return !tools.some((name) => name.startsWith(`mcp__${server}__`) || MCP_READERS.includes(name))
}

export class Prompts {
  #ctx
  #persona
  /** By agent: its latest assembly, and the options under which its prompt was last compared. */
  #assemblies = new WeakMap()
  #compared = new WeakMap()

  constructor(ctx, turns) {
    this.#ctx = ctx
    this.#persona = personaOf(ctx)

    wrap(plain(ctx, 'systemPrompt'), 'refreshContext', (inner, assembly, context) =>
      isBare(turns.runOf(context?.agent)) ? assembly : inner(assembly, context),
    )
    const enter = async ({ agent }, next) => {
      let decision = await next()
      if (decision.kind !== 'enter') return decision
      const run = turns.runOf(agent)
      if (run.builtinTools) {
        const messages = decision.messages.filter((each) => !isWithheld(authorOf(each), run))
        decision = { ...decision, messages }
      }
      // Otherwise some models get the new prompt as a later message, and the old one on top.
      const isNew = await this.#promptChanged(agent, run)
      return isNew ? { ...decision, startsRequestSeries: true } : decision
    }
    ctx.on('agent/pre-step', enter, { prepend: true })
  }

  shape({ agent, run }, assembly) {
    const text = run.systemPrompt ?? assembly.variables[VARIABLE]
    const own = { name: this.#persona?.name, text: `{{${VARIABLE}}}` }
    const shaped = { ...assembly }
    const isUnlisted = ({ name }) => run.tools.some((tool) => tool.unlisted && tool.name === name)
    shaped.tools = assembly.tools.filter((tool) => !isUnlisted(tool))
    if (text != null) shaped.variables = { ...assembly.variables, [VARIABLE]: text }
    if (isBare(run)) {
      shaped.sections = text == null ? [] : [own]
      shaped.contexts = []
    } else {
      const offered = assembly.tools.map(({ name }) => name)
      // An agent that was given a persona of its own keeps it.
      const isPersona = (each) => each.name === own.name && each.text === this.#persona.text
      shaped.sections = assembly.sections
        .filter(({ name }) => !isAboutOthers(name, offered))
        .map((each) => (text != null && isPersona(each) ? own : each))
    }
    this.#assemblies.set(agent, shaped)
    return shaped
  }

  async #promptChanged(agent, { systemPrompt, builtinTools, route }) {
    const assembly = this.#assemblies.get(agent)
    this.#assemblies.delete(agent)
    const options = JSON.stringify([systemPrompt, builtinTools, route])
    if (!agent.session.requestHeader() || this.#compared.get(agent) === options) {
      this.#compared.set(agent, options)
      return false
    }
    const { renderPrompt } = await this.#ctx.loader.import('@deepseek-ai/dsh-system-prompt')
    const isPrompt = ({ role, content }) => role === 'system' && content.length > 0
    const stored = agent.session.deriveMessages().findLast(isPrompt)?.content[0].text ?? ''
    // A changed prompt is compared again, as this step may be stopped before it is stored.
    if (stored !== renderPrompt(assembly)) return true
    this.#compared.set(agent, options)
    return false
  }
}
