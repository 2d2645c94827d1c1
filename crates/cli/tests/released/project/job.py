import os

os.system("true")
