from tfbuild.tasks import *
