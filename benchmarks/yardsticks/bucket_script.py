"""Lists, downloads or uploads a prefix with s3fs, 32 objects at a time. list|download|upload URL [FOLDER]"""

import sys

import s3fs

verb, url, *folder = sys.argv[1:]
files = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": 32})
if verb == "list":
    print(len(files.find(url)), "objects")
elif verb == "download":
    files.get(f"{url}/", f"{folder[0]}/", recursive=True, batch_size=32)
else:
    files.put(f"{folder[0]}/", f"{url}/", recursive=True, batch_size=32)
