// The WebSocket to the server. It reconnects, unless another tab has replaced it.
"use strict";

class Connection {
  static REPLACED_CODE = 4000;
  static RETRY_MILLISECONDS = 500;

  constructor(handleState, handleClose) {
    Object.assign(this, { handleState, handleClose });
    this.open();
  }

  open() {
    this.socket = new WebSocket(`ws://${location.host}/socket${location.search}`);
    this.socket.onmessage = ({ data }) => this.handleState(JSON.parse(data));
    this.socket.onclose = ({ code }) => {
      const isReplaced = code === Connection.REPLACED_CODE;
      this.handleClose(isReplaced);
      if (!isReplaced) setTimeout(() => this.open(), Connection.RETRY_MILLISECONDS);
    };
  }

  send(type, fields) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ type, ...fields }));
  }
}
