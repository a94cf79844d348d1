"""Is anything silently damaged?"""
