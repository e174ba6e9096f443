from .feed import Feed as Feed
from .feed import start_feed as start_feed
from .receiver import Receiver as Receiver
