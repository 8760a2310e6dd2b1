"""`ImageSource`, and its parts. OpenCV, Pillow and nvImageCodec load only when one is made."""
