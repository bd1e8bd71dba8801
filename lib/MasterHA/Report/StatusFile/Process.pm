package MasterHA::Report::StatusFile::Process;
use MasterHA::Class;
use re '/a';

# The process that had a pid when this object was made. A later process with the same pid is not it.

use POSIX           ();
use Types::Standard qw(Int);

# File times and the boot time are in whole seconds.
use constant CLOCK_SLACK => 2;

has pid   => ( is => 'ro', isa => Int, required => 1 );
has _stat => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    $self->_stat( _read_stat( $self->pid ) );
    return;
}

sub is_alive ($self) {
    my $before = $self->_stat or return !!( kill( 0, $self->pid ) || $!{EPERM} );
    my $now    = _read_stat( $self->pid );
    return !!( $now && $now->{started} == $before->{started} && $now->{state} !~ /[ZX]/ );
}

# Two signs of three are needed, because each can mislead: MHA's manager takes no lock, an orphaned child may still
# hold one, a wrapper may have another name, and the wall clock may have been set.
sub is_writer_of ( $self, %file ) {
    return 0                if !$self->is_alive;
    return $file{is_locked} if !$self->_stat;      # /proc is missing, or hides other users
    my ($uid) = _slurp( '/proc/' . $self->pid . '/status' ) =~ /^Uid:\s+\d+\s+(\d+)/m;
    return 0 if !defined $uid || $file{uid} != $uid && $file{uid} != 0 && !_is_squashed_root( $file{uid}, $uid );
    return 2 <= grep { $_ } $file{is_locked}, $self->_is_named_like_a_manager,
        $self->_start_time <= $file{changed} + CLOCK_SLACK;
}

sub leads_its_group ($self) {
    return getpgrp( $self->pid ) == $self->pid;
}

sub descendants ($self) {
    opendir my $proc, '/proc' or return;
    my %children;
    for my $process ( map { ref($self)->new( pid => $_ ) } grep { /\A\d+\z/ } readdir $proc ) {
        push $children{ $process->_stat->{parent} }->@*, $process if $process->_stat;
    }
    my ( @found, @queue );
    @queue = $self;
    while ( my $parent = shift @queue ) {
        my @children = ( delete $children{ $parent->pid } // [] )->@*;
        push @found, @children;
        push @queue, @children;
    }
    return @found;
}

# On NFS, what root writes belongs to nobody.
sub _is_squashed_root ( $file_uid, $process_uid ) {
    return $process_uid == 0 && $file_uid == 65_534;
}

sub _is_named_like_a_manager ($self) {
    my @words = split /[\0 ]/, _slurp( '/proc/' . $self->pid . '/cmdline' );
    return 0           if !@words;
    @words = $words[0] if $words[0] !~ m{(?:\A|/)perl[\d.]*\z};
    return scalar grep { m{(?:\A|/)masterha_(?:manager|master_monitor|master_switch):?\z} } @words;
}

sub _start_time ($self) {
    my ($boot) = _slurp('/proc/stat') =~ /^btime (\d+)/m;
    return ( $boot // 0 ) + $self->_stat->{started} / POSIX::sysconf( POSIX::_SC_CLK_TCK() );
}

sub _read_stat ($pid) {
    my ($fields) = _slurp("/proc/$pid/stat") =~ /.*\) (.*)/s or return undef;
    my %stat;
    @stat{qw(state parent started)} = ( split ' ', $fields )[ 0, 1, 19 ];
    return \%stat;
}

sub _slurp ($path) {
    open my $handle, '<', $path or return '';
    local $/ = undef;
    return <$handle> // '';
}

1;
