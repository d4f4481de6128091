"""Runs a command beside a metadata server, on loopback, for the second slice of a multislice."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

TPU_ENV = b"""MEGASCALE_COORDINATOR_ADDRESS: '127.0.0.9'
MEGASCALE_NUM_SLICES: '2'
MEGASCALE_SLICE_ID: '1'
"""
asked = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(TPU_ENV)


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
env = {**os.environ, "GCE_METADATA_IP": f"127.0.0.1:{server.server_port}"}
subprocess.run(sys.argv[1:], env=env)
print(json.dumps(asked))
