// One rule's card.
const { createElement: h, useId, useState } = require('react')
const ui = require('@deepseek-ai/dsh-client-ui-primitives')
const { noteText, riskTone } = require('./text.cjs')

const TRUST_LEVELS = ['stop-reason', 'closed', 'open-text']
const NEW_DRAFT = { provider: '', models: '', enabled: true, trust: TRUST_LEVELS[0] }

function Field({ label, help, helpTone = 'muted', control }) {
  const id = useId()
  const helpId = help && `${id}-help`
  return h(
    'div',
    { className: 'field' },
    h('label', { htmlFor: id, className: 'small' }, label),
    control({ id, className: 'control', spellCheck: false, 'aria-describedby': helpId }),
    help && h('p', { id: helpId, className: `small ${helpTone}` }, help),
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
      'aria-disabled': choices.length === 0,
      onClick: () => setOpen(!open && choices.length > 0),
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

function Card({ t, number, draft, providers, notes = [], models = [], onChange, onRemove }) {
  const bind = (name) => ({
    value: draft[name],
    onChange: (event) => onChange({ [name]: event.target.value }),
  })
  const title = t('rule', { number })
  const listed = draft.models.trim()

  const providerControl = (props) =>
    h(
      Combo,
      {
        label: t('chooseProvider'),
        choices: providers,
        onChoose: (provider) => onChange({ provider }),
      },
      h('input', { ...props, ...bind('provider'), placeholder: t('providerHint') }),
    )
  const modelsControl = (props) =>
    h(
      Combo,
      {
        label: t('chooseModel'),
        choices: models,
        // Beside a lone wildcard, the chosen name would change nothing.
        onChoose: (name) =>
          onChange({ models: ['', '*'].includes(listed) ? name : `${listed}\n${name}` }),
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
      TRUST_LEVELS.map((level) => h('option', { key: level, value: level }, t(`trust.${level}`))),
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
      help: t(`risk.${draft.trust}`),
      helpTone: riskTone(draft.trust),
      control: trustControl,
    }),
    notes.map((note, key) =>
      h('p', { key, className: 'small warning', role: 'note' }, noteText(t, note)),
    ),
  )
}

module.exports = { Card, NEW_DRAFT }
