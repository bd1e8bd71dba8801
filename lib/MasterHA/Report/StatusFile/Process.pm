package MasterHA::Report::StatusFile::Process;
use MasterHA::Class;
use re '/a';

# The process that had a pid when this object was made. A later process with the same pid is not it.

use MasterHA::Node::Process qw(all_pids is_running process_identity process_status read_proc);
use Types::Standard         qw(Int);

# File times and the boot time are in whole seconds.
use constant { CLOCK_SLACK => 2, NOBODY => 65_534 };

has pid => ( is => 'ro', isa => Int, required => 1 );

# Hidden: /proc is missing, or shows only our own processes.
has [qw(_identity _is_hidden)] => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    $self->_identity( process_identity( $self->pid ) );
    $self->_is_hidden( !-e '/proc/' . $self->pid );
    return;
}

sub is_alive ($self) {
    return is_running( $self->_identity ) if $self->_identity;
    return $self->_is_hidden && ( kill( 0, $self->pid ) || $!{EPERM} ) ? 1 : 0;
}

# Two signs of three are needed, because each can mislead: MHA's manager takes no lock, an orphaned child may still
# hold one, a wrapper may have another name, and the wall clock may have been set.
sub is_writer_of ( $self, %file ) {
    return 0                if !$self->is_alive;
    return $file{is_locked} if !$self->_identity;
    return 0                if !$self->_could_own( $file{uid} );
    my $is_old_enough = $self->_start_time <= $file{changed} + CLOCK_SLACK;
    return 2 <= grep { $_ } $file{is_locked}, $is_old_enough, $self->_is_named_like_a_manager;
}

# Signals its whole group if it leads one. Returns false, with $! set, if that is not allowed.
sub signal ( $self, $name ) {
    return 1 if !$self->is_alive;
    my $pid         = $self->pid;
    my $leads_group = $pid > 1 && getpgrp($pid) == $pid && getpgrp() != $pid;
    return kill( $name, $leads_group ? -$pid : $pid ) || $!{ESRCH};
}

sub descendants ($self) {
    my %children;
    for my $pid ( all_pids() ) {
        my $status = process_status($pid) or next;
        push $children{ $status->{parent} }->@*, $pid;
    }
    my @pids = $self->pid;
    for ( my $i = 0 ; $i < @pids ; $i++ ) {
        push @pids, ( delete $children{ $pids[$i] } // [] )->@*;
    }
    return map { ref($self)->new( pid => $_ ) } grep { $_ != $self->pid && $_ != $$ } @pids;
}

# Anybody can put a file with somebody else's pid into /var/tmp. On NFS, what root writes belongs to nobody.
sub _could_own ( $self, $file_uid ) {
    my ($uid) = ( read_proc( $self->pid . '/status' ) // '' ) =~ /^Uid:\s+\d+\s+(\d+)/m or return 0;
    return $file_uid == $uid || $file_uid == 0 || $file_uid == NOBODY && $uid == 0 && $self->_is_named_like_a_manager;
}

sub _is_named_like_a_manager ($self) {
    my @words = split /[\0 ]/, read_proc( $self->pid . '/cmdline' ) // '';
    return 0           if !@words;
    @words = $words[0] if $words[0] !~ m{(?:\A|/)perl[\d.]*\z};
    return scalar grep { m{(?:\A|/)masterha_(?:manager|master_monitor|master_switch):?\z} } @words;
}

sub _start_time ($self) {
    require POSIX;
    my ($boot) = ( read_proc('stat') // '' ) =~ /^btime (\d+)/m;
    return ( $boot // 0 ) + $self->_identity->{start_time} / POSIX::sysconf( POSIX::_SC_CLK_TCK() );
}

1;
