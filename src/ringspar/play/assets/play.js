// Sends the player's input, and shows the server's state. The page keeps no state of the game.
"use strict";

(() => {
  const ids = ["notice", "reconnect", "inputs", "pause", "new-game", "speed", "level", "phase", "score", "view", "recording", "replay"];
  const [notice, reconnect, inputs, pause, newGame, speed, level, phase, score, view, recording, replay] =
    ids.map((id) => document.getElementById(id));
  const buttons = [...document.querySelectorAll("#controls button")];
  const controlsByKey = new Map(buttons.flatMap((button, index) => JSON.parse(button.dataset.keys).map((key) => [key.toLowerCase(), index])));
  const heldControls = new Map(); // by KeyboardEvent.code, which a modifier does not change
  const hasOpponent = phase.dataset.hasOpponent === "1", isRealTime = !pause.hidden;
  const OUTCOMES = hasOpponent ? { win: "You won", loss: "You lost", draw: "Draw" } : { win: "Success", loss: "Failure" };
  const PHASES = { ready: "Ready", paused: "Paused", waiting: "Your turn", running: isRealTime ? "Playing" : "The agent's turn" };
  const connection = new Connection(showState, showClosed);
  const drawView = createView(view, JSON.parse(view.dataset.settings), activateControl);
  let state = {}, lastFocused;

  function activateControl(control) {
    connection.send("press", { control });
    connection.send("release", { control });
  }

  // A screen reader announces every assignment to a live region.
  function setText(node, text) {
    if (node.textContent !== text) node.textContent = text;
  }

  function showNotice(text, canReconnect = false) {
    setText(notice.firstElementChild, text ?? "");
    notice.hidden = !text;
    reconnect.hidden = !canReconnect;
  }

  function showClosed(isReplaced) {
    inputs.disabled = true;
    document.body.dataset.phase = isReplaced ? "replaced" : "disconnected";
    setText(phase, "Disconnected");
    const lost = "The connection is lost, and the game is paused. Reconnecting. If you restarted ringspar play, open its new URL.";
    showNotice(isReplaced ? "The game continues in another tab." : lost, isReplaced);
  }

  function describeScore({ game, level, selected_level, phase, outcome, score: { win = 0, draw = 0, loss = 0 } }) {
    let next = [level, "adaptive"].includes(selected_level) ? "" : `, then ${selected_level}`;
    if (selected_level === "adaptive" && phase === "over" && !outcome) next = "; it has no winner, so the level does not adapt";
    const counts = hasOpponent ? `won ${win}, drew ${draw}, lost ${loss}` : `${win} of ${win + loss} successful`;
    return `Game ${game}${hasOpponent ? ` against ${level}${next}` : ""}${win + draw + loss ? ` · ${counts}` : ""}`;
  }

  function showState(next) {
    const previous = state, [enabled, selected] = [new Set(next.enabled), new Set(next.selected)];
    state = next;
    if (state.frame !== null) drawView(state);
    inputs.disabled = false;
    buttons.forEach((button, index) => {
      button.disabled = !enabled.has(index);
      button.ariaPressed = selected.has(index);
    });
    // A button loses the focus while it is disabled for the agent's turn.
    if (document.activeElement === document.body && previous.phase !== state.phase) lastFocused?.focus({ preventScroll: true });
    showNotice(state.error);
    const isOver = state.phase === "over";
    pause.disabled = isOver;
    setText(pause.firstElementChild, { ready: "Start", paused: "Resume" }[state.phase] ?? "Pause");
    // An assignment would disturb an open menu.
    if (previous.speed !== state.speed) speed.value = state.speed;
    if (previous.selected_level !== state.selected_level) level.value = state.selected_level;
    setText(phase, isOver ? `${OUTCOMES[state.outcome] ?? "Game over"} (return ${+state.return?.toPrecision(4)})` : PHASES[state.phase]);
    phase.dataset.outcome = state.outcome ?? "";
    setText(score, describeScore(state));
    setText(recording, state.recording ? `Saved as ${state.recording}` : "");
    replay.parentElement.hidden = !state.has_replay;
    if (state.has_replay && !(previous.has_replay && previous.game === state.game)) {
      replay.contentWindow.location.replace(`/replay${location.search}`);
    }
    document.body.dataset.phase = state.phase;
  }

  buttons.forEach((button, control) => {
    button.onpointerdown = (event) => {
      if (event.button !== 0 || button.disabled) return;
      connection.send("press", { control });
      const listeners = new AbortController();
      const releaseControl = ({ pointerId }) => {
        if (pointerId !== event.pointerId) return;
        connection.send("release", { control });
        listeners.abort();
      };
      for (const type of ["pointerup", "pointercancel"]) addEventListener(type, releaseControl, { capture: true, signal: listeners.signal });
    };
    button.onclick = ({ detail }) => {
      lastFocused = detail ? null : button;
      if (!detail) activateControl(control); // by keyboard or by assistive technology
    };
    button.oncontextmenu = (event) => event.preventDefault(); // of a long touch
  });

  addEventListener("keydown", (event) => {
    const key = event.key === " " ? "space" : event.key.toLowerCase(), control = controlsByKey.get(key);
    const isMenuKey = event.target.localName === "select" && key.length > 1;
    if (event.ctrlKey || event.metaKey || event.altKey || isMenuKey) return;
    const command = { p: pause, n: newGame }[key];
    if (control === undefined && !command) return;
    event.preventDefault();
    if (event.repeat) return;
    if (control === undefined) return command.click();
    heldControls.set(event.code, control);
    connection.send("press", { control });
  });

  function releaseKey(code) {
    if (heldControls.has(code)) connection.send("release", { control: heldControls.get(code) });
    heldControls.delete(code);
  }

  addEventListener("keyup", ({ code }) => releaseKey(code));
  addEventListener("blur", () => [...heldControls.keys()].forEach(releaseKey));
  document.addEventListener("visibilitychange", () => document.hidden && connection.send("pause"));
  pause.onclick = () => {
    pause.focus({ preventScroll: true }); // a menu with the focus would take the arrow keys
    connection.send(state.phase === "running" ? "pause" : "resume");
  };
  newGame.onclick = () => connection.send("new_game");
  speed.onchange = () => connection.send("speed", { speed: +speed.value });
  level.onchange = () => connection.send("level", { level: level.value });
  reconnect.onclick = () => {
    showNotice(null);
    connection.open();
  };
  replay.onload = () => {
    const root = replay.contentDocument.documentElement;
    new replay.contentWindow.ResizeObserver(() => (replay.style.height = `${root.offsetHeight + 1}px`)).observe(root);
  };
})();
