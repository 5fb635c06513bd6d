// The settings page. It holds no rule logic: the healer reads, reviews and checks what is typed.
// Everything that a user or a model wrote is rendered as a React text node, never as markup.
const { createElement: h } = require('react')
const { Editor } = require('./editor.cjs')
const { Health } = require('./health.cjs')
const { Reports } = require('./reports.cjs')
const { useSettings, warnOfUnsavedChanges } = require('./state.cjs')
const STRINGS = require('./strings.json')
const STYLE = require('./page.css')

const ROW = 'missing-stop-heal'

function Page({ t, loadCatalog }) {
  const settings = useSettings(loadCatalog)
  const { status, edit, editable } = settings
  return h(
    'section',
    { className: 'trio-heal', 'aria-label': t('title') },
    h('style', null, STYLE),
    h('h2', null, t('title')),
    h('p', { className: 'muted' }, t('intro')),
    status && h(Health, { t, status }),
    (editable || edit) && h(Editor, { t, settings }),
    status?.reports && h(Reports, { t, settings }),
  )
}

function unwrap(response) {
  if (response.ok) return response.value
  throw new Error(response.error.message)
}

/** Each provider's model ids. */
async function readCatalog(remote) {
  const [providers, { groups }] = await Promise.all([
    remote.llm.listProviders().then(unwrap),
    remote.session.modelCatalog().then(unwrap),
  ])
  const modelsOf = (provider) => groups.find(({ id }) => id === provider)?.models ?? []
  return Object.fromEntries(providers.map(({ id }) => [id, modelsOf(id).map((model) => model.id)]))
}

module.exports = {
  inject: ['slots', 'locale', 'remote', 'remote.session', 'remote.llm'],
  apply(ctx) {
    ctx.effect(() => ctx.locale.register(ROW, STRINGS))
    ctx.effect(warnOfUnsavedChanges)
    const t = ctx.locale.bind(ROW)
    const loadCatalog = () => readCatalog(ctx.remote)
    const section = {
      name: 'settings.section',
      id: ROW,
      order: 15,
      label: () => t('title'),
      locale: ROW,
      inject: () => ({ loadCatalog }),
    }
    ctx.slots.inject('settings.section', () => ctx.slots.register(section, Page))
  },
}
