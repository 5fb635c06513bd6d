// The cards, and the buttons beneath them.
const { createElement: h, useLayoutEffect, useRef } = require('react')
const ui = require('@deepseek-ai/dsh-client-ui-primitives')
const { Card, NEW_DRAFT } = require('./card.cjs')
const { refusalText } = require('./text.cjs')

/** `focusCard(index)` focuses that card after the next render, or "Add rule" if there is none. */
function useCardFocus() {
  const root = useRef(null)
  const wanted = useRef(null)
  useLayoutEffect(() => {
    if (wanted.current === null) return
    const input = root.current.querySelectorAll('.card input')[wanted.current]
    const target = input ?? root.current.querySelector('.actions button')
    wanted.current = null
    target.focus()
  })
  const focusCard = (index) => {
    wanted.current = index
  }
  return [root, focusCard]
}

function Editor({ t, settings }) {
  const { status, catalog, edit, drafts, saved, refusal, change, save } = settings
  const [root, focusCard] = useCardFocus()

  function add() {
    const key = Math.max(-1, ...drafts.map((draft) => draft.key)) + 1
    focusCard(drafts.length)
    change([...drafts, { ...NEW_DRAFT, key }])
  }

  function remove(index) {
    focusCard(index)
    change(drafts.toSpliced(index, 1))
  }

  function discard() {
    focusCard(-1)
    change(null)
  }

  return h(
    'div',
    { ref: root, className: 'stack' },
    drafts.length === 0 && h('p', { className: 'card muted' }, t('noRules')),
    drafts.map((draft, index) =>
      h(Card, {
        ...status?.cards?.[draft.key],
        key: draft.key,
        t,
        number: index + 1,
        draft,
        providers: Object.keys(catalog),
        onChange: (fields) => change(drafts.with(index, { ...draft, ...fields })),
        onRemove: () => remove(index),
      }),
    ),
    h(
      'div',
      { className: 'row actions' },
      h(ui.Button, { variant: 'outline', onClick: add }, t('add')),
      h('span', { className: 'grow' }),
      edit && h(ui.Button, { onClick: discard }, t('discard')),
      // Not `disabled`, which would drop the focus once the rules are saved.
      h(
        ui.Button,
        { variant: 'primary', 'aria-disabled': !edit, onClick: () => edit && save() },
        t('save'),
      ),
    ),
    h(
      'p',
      { className: `small outcome ${saved ? 'good' : 'muted'}`, role: 'status' },
      saved ? t('saved') : edit && t('unsaved'),
    ),
    refusal &&
      !refusal.suggestion &&
      h('p', { className: 'small error', role: 'alert' }, refusalText(t, refusal)),
  )
}

module.exports = { Editor }
