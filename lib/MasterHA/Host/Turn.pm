package MasterHA::Host::Turn;
use MasterHA::Class;

use Fcntl           qw(SEEK_CUR SEEK_SET);
use Types::Standard qw(FileHandle);

use MasterHA::Error qw(fail);

# Tells the processes that share a session, after a fork, whether another has used it and how it was left.
# They share one number: a count of uses, odd while a request is under way. It is kept as the offset of an open file,
# which a fork shares, which needs no disk space, and which is right even if the last user was killed.
has _shared => ( is => 'ro', isa => FileHandle, builder => 1 );
has _seen => ( is => 'rw', default => 0 );

sub _build__shared ($self) {
    open my $file, '<:unix', '/proc/self/exe' or fail("Cannot open /proc/self/exe: $!");
    return $file;
}

sub mark ( $self, $is_busy ) {
    my $next = ( ( $self->_seen | 1 ) + 1 ) % 2**30 + ( $is_busy ? 1 : 0 );
    sysseek $self->_shared, $self->_seen($next), SEEK_SET;
    return;
}

# 'untouched' since this process last looked, or left 'idle' or 'busy' by another.
sub look ($self) {
    my $shared = 0 + sysseek( $self->_shared, 0, SEEK_CUR );
    return 'untouched' if $shared == $self->_seen;
    $self->_seen($shared);
    return $shared % 2 ? 'busy' : 'idle';
}

1;
