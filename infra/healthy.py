"""The health check of our containers, which have no curl: fails unless the URL answers well."""

import sys
import urllib.request

if __name__ == "__main__":
    urllib.request.urlopen(sys.argv[1], timeout=4).close()
