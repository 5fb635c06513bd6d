// The settings page. The installer puts STRINGS (strings.json) and STYLE (page.css) in scope.
// Everything that a user or a model wrote is rendered as a React text node, never as markup.
window.__ModuleLoader__.load({
  id: 'dsh-trio-heal',
  factory(require) {
    const { createElement: h, useEffect, useId, useState, useSyncExternalStore } = require('react')
    const ui = require('@deepseek-ai/dsh-client-ui-primitives')

    const ROW = 'missing-stop-heal'
    const TRUST_LEVELS = ['stop-reason', 'closed', 'open-text']
    const POLL_MS = 1000

    // A hand-written rule can have any shape. Show what is there; the healer says what is wrong.
    function toDraft(rule) {
      return {
        provider: String(rule?.provider ?? ''),
        models: [rule?.models ?? []].flat().join('\n'),
        enabled: (rule?.enabled ?? true) === true,
        trust: String(rule?.trust ?? 'stop-reason'),
      }
    }

    function fromDraft(draft) {
      const models = draft.models.split('\n').map((line) => line.trim())
      return { ...draft, provider: draft.provider.trim(), models: models.filter(Boolean) }
    }

    function unwrap(response) {
      if (response.ok) return response.value
      throw Object.assign(new Error(response.error.message), { code: response.error.code })
    }

    async function call(name, params) {
      const response = await fetch(`api/dsh-trio-heal/${name}`, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(params),
      })
      if (!response.ok) throw new Error(`HTTP ${response.status}`)
      return response.json()
    }

    function useStatus(host) {
      const [status, setStatus] = useState(null)
      useEffect(() => {
        let timer
        let mounted = true
        async function poll() {
          const next = await host.status().catch((error) => ({ unreachable: error.message }))
          if (!mounted) return
          setStatus(next)
          timer = setTimeout(poll, POLL_MS)
        }
        poll()
        return () => {
          mounted = false
          clearTimeout(timer)
        }
      }, [host])
      return status
    }

    // The catalog only fills the menus, so without it names can still be typed.
    function useCatalog(host) {
      const [catalog, setCatalog] = useState({ providers: [], groups: [] })
      useEffect(() => {
        host.catalog().then(setCatalog, console.warn)
      }, [host])
      return catalog
    }

    function Field({ label, help, helpTone = 'muted', control }) {
      const id = useId()
      return h(
        'div',
        { className: 'field' },
        h('label', { htmlFor: id, className: 'small' }, label),
        control({ id, className: 'control', spellCheck: false }),
        help && h('p', { className: `small ${helpTone}` }, help),
      )
    }

    function Combo({ label, choices, onChoose, children }) {
      const [open, setOpen] = useState(false)
      const anchor = h(
        ui.Button,
        {
          size: 'sm',
          'aria-label': label,
          'aria-haspopup': 'menu',
          'aria-expanded': open,
          disabled: choices.length === 0,
          onClick: () => setOpen(!open),
        },
        h(ui.IconChevronDownOutlineRegular, { size: 14 }),
      )
      return h(
        'div',
        { className: 'combo' },
        children,
        h(ui.Menu, {
          open,
          anchor,
          portal: true,
          align: 'end',
          items: choices.map((name) => ({ id: name, label: name })),
          onClose: () => setOpen(false),
          onSelect(name) {
            setOpen(false)
            onChoose(name)
          },
        }),
      )
    }

    function RuleCard({ t, number, draft, catalog, onChange, onRemove }) {
      const bind = (name) => ({
        value: draft[name],
        onChange: (event) => onChange({ [name]: event.target.value }),
      })
      const { provider, models } = fromDraft(draft)
      const offered = catalog.groups.find(({ id }) => id === provider)?.models ?? []
      const knownTrust = TRUST_LEVELS.includes(draft.trust)
      const title = t('rule', { number })

      const providerControl = (props) =>
        h(
          Combo,
          {
            label: t('chooseProvider'),
            choices: catalog.providers.map(({ id }) => id),
            onChoose: (name) => onChange({ provider: name }),
          },
          h('input', { ...props, ...bind('provider'), placeholder: t('providerHint') }),
        )
      const modelsControl = (props) =>
        h(
          Combo,
          {
            label: t('chooseModel'),
            choices: offered.map(({ id }) => id).filter((id) => !models.includes(id)),
            onChoose: (name) => onChange({ models: [...models, name].join('\n') }),
          },
          h('textarea', {
            ...props,
            ...bind('models'),
            rows: draft.models.split('\n').length,
            placeholder: t('modelsHint'),
          }),
        )
      const trustControl = (props) =>
        h(
          'select',
          { ...props, ...bind('trust') },
          !knownTrust && h('option', { value: draft.trust }, draft.trust),
          TRUST_LEVELS.map((level) =>
            h('option', { key: level, value: level }, t(`trust.${level}`)),
          ),
        )

      return h(
        'div',
        { className: 'card', role: 'group', 'aria-label': title },
        h(
          'div',
          { className: 'row' },
          h('h3', { className: 'grow' }, title),
          h(ui.Button, { size: 'sm', onClick: onRemove }, t('remove')),
          h(ui.Switch, {
            checked: draft.enabled,
            label: t('enabled'),
            title: t('enabled'),
            onChange: (enabled) => onChange({ enabled }),
          }),
        ),
        h(
          'div',
          { className: 'columns' },
          h(Field, { label: t('provider'), control: providerControl }),
          h(Field, { label: t('models'), help: t('modelsHelp'), control: modelsControl }),
        ),
        h(Field, {
          label: t('trust'),
          help: knownTrust && t(`risk.${draft.trust}`),
          helpTone: draft.trust === 'open-text' ? 'warning' : 'muted',
          control: trustControl,
        }),
      )
    }

    function RuleEditor({ t, host, rulesAreBad }) {
      const stored = useSyncExternalStore(host.subscribe, host.snapshot)
      const catalog = useCatalog(host)
      // Unsaved changes keep the revision they began from, so that a save cannot undo a hand edit.
      const [edit, setEdit] = useState(null)
      const [outcome, setOutcome] = useState(null)
      const [saving, setSaving] = useState(false)
      if (stored.status !== 'ready') return h('p', { className: 'muted' }, t('unavailable'))

      const drafts = edit?.drafts ?? [stored.value.rules ?? []].flat().map(toDraft)
      const revision = edit?.revision ?? stored.revision

      function change(next) {
        setEdit(next && { drafts: next, revision })
        setOutcome(null)
      }

      async function save() {
        setSaving(true)
        try {
          const rules = drafts.map(fromDraft)
          const number = rules.findIndex((rule) => !rule.provider) + 1
          if (number) throw new Error(t('needsProvider', { number }))
          await host.save(rules, revision)
          setEdit(null)
          setOutcome({ saved: true })
        } catch (error) {
          setOutcome({ cause: error.code === 'settings/conflict' ? t('conflict') : error.message })
        } finally {
          setSaving(false)
        }
      }

      return h(
        'fieldset',
        { disabled: saving || !stored.writable },
        drafts.length === 0 && h('p', { className: 'card muted' }, t('noRules')),
        drafts.map((draft, index) =>
          h(RuleCard, {
            key: index,
            t,
            number: index + 1,
            draft,
            catalog,
            onChange: (fields) => change(drafts.with(index, { ...draft, ...fields })),
            onRemove: () => change(drafts.toSpliced(index, 1)),
          }),
        ),
        h(
          'div',
          { className: 'row' },
          h(
            ui.Button,
            { variant: 'outline', onClick: () => change([...drafts, toDraft({})]) },
            t('add'),
          ),
          h('span', { className: 'grow small good', role: 'status' }, outcome?.saved && t('saved')),
          edit && h(ui.Button, { onClick: () => change(null) }, t('discard')),
          h(
            ui.Button,
            { variant: 'primary', disabled: !edit && !rulesAreBad, onClick: save },
            t('save'),
          ),
        ),
        outcome?.cause &&
          h('p', { className: 'small error', role: 'alert' }, t('saveFailed', outcome)),
      )
    }

    const formatTime = (time) =>
      new Date(time).toLocaleString(document.documentElement.lang || undefined)

    function Problem({ summary, detail, tone = 'error' }) {
      return h('p', { className: `small ${tone}`, role: 'alert' }, summary, '\n', detail)
    }

    function Health({ t, status }) {
      if (status.unreachable) {
        return h(Problem, { summary: t('unreachable'), detail: status.unreachable })
      }
      const { running, failure, rulesError } = status
      return h(
        'div',
        { className: 'field' },
        h(
          'p',
          { className: 'row small' },
          h(ui.StateDot, { state: running ? 'done' : 'error', className: 'fixed' }),
          t(running ? 'running' : 'stopped'),
        ),
        failure &&
          h(Problem, {
            summary: t('lastFailure', { time: formatTime(failure.time) }),
            detail: failure.cause,
            tone: running ? 'muted' : 'error',
          }),
        rulesError && h(Problem, { summary: t('badRules'), detail: rulesError }),
      )
    }

    function Report({ t, report }) {
      const { healed, provider, model, time, evidence, reason } = report
      return h(
        'li',
        null,
        h(
          'div',
          { className: 'row' },
          h(
            'span',
            { className: `fixed ${healed ? 'good' : 'warning'}` },
            t(healed ? 'healed' : 'refused'),
          ),
          h('span', { className: 'grow' }, `${provider} / ${model}`),
          h('span', { className: 'fixed small muted' }, formatTime(time)),
        ),
        h('p', { className: 'small muted' }, healed ? t(`evidence.${evidence}`) : reason),
      )
    }

    function Page({ t, host }) {
      const status = useStatus(host)
      const reports = status?.reports ?? []
      return h(
        'section',
        { className: 'trio-heal', 'aria-label': t('title') },
        h('style', null, STYLE),
        h('h2', null, t('title')),
        h('p', { className: 'muted' }, t('intro')),
        status && h(Health, { t, status }),
        h(RuleEditor, { t, host, rulesAreBad: Boolean(status?.rulesError) }),
        h('h3', null, t('recent')),
        reports.length === 0
          ? h('p', { className: 'small muted' }, t('noReports'))
          : h(
              'ul',
              null,
              reports.map((report, key) => h(Report, { key, t, report })),
            ),
      )
    }

    function connect(ctx) {
      const form = ctx.configForms.get(ROW)
      return {
        subscribe: (listener) => form.subscribe(listener),
        snapshot: () => form.getSnapshot(),
        status: () => call('status', {}),
        async catalog() {
          const [providers, { groups }] = await Promise.all([
            ctx.remote.llm.listProviders().then(unwrap),
            ctx.remote.session.modelCatalog().then(unwrap),
          ])
          return { providers, groups }
        },
        async save(rules, revision) {
          const { error } = await call('check', { rules })
          if (error) throw new Error(error)
          // The whole config is replaced, so that saving also clears a misspelt key.
          const changes = [{ op: 'set', path: [], value: { rules } }]
          unwrap(await ctx.remote.settings.mutate(ROW, changes, revision))
        },
      }
    }

    return {
      inject: [
        'slots',
        'locale',
        'configForms',
        'remote',
        'remote.settings',
        'remote.session',
        'remote.llm',
      ],
      apply(ctx) {
        ctx.effect(() => ctx.locale.register(ROW, STRINGS))
        const t = ctx.locale.bind(ROW)
        const host = connect(ctx)
        ctx.slots.inject('settings.section', () =>
          ctx.slots.register(
            {
              name: 'settings.section',
              id: ROW,
              order: 15,
              label: () => t('title'),
              locale: ROW,
              inject: () => ({ host }),
            },
            Page,
          ),
        )
      },
    }
  },
})
