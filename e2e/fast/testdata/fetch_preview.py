"""Reaches a preview with the Python SDK, and then with urllib alone."""

import os
import urllib.request

import berth

preview = berth.Client().get(os.environ["SESSION"]).preview(8000)
print(preview.request("POST", "/a%2Fb?x=1", content="sent").text)
moved = preview.request("GET", "/moved")
print(moved.status_code, preview.request("GET", moved.headers["Location"]).text)

request = urllib.request.Request(preview.direct_url.replace("/?", "/moved?"), headers=preview.direct_headers)
print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode())
