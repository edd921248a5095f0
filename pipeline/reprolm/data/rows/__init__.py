"""Reading token shards and packed chats as fixed-length rows, for training and evaluation."""
