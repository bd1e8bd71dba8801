package MasterHA::Operation::Switchover::Undo;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Decision::Switchover::Setback qw(late_write lost_new_master_text undone_text);
use MasterHA::Error                         qw(attempt error_text fail);
use MasterHA::Node::Probe::Knock            qw(knock);
use Types::Standard                         qw(ArrayRef Bool);

# Puts everything back as the journal says that it was. It looks at the servers, so it can be repeated.

has block     => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock',      required => 1 );
has demotion  => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Demotion',        required => 1 );
has followers => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Followers',       required => 1 );
has events    => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::ScheduledEvents', required => 1 );
has traffic   => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Traffic',         required => 1 );
has fence     => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Fence',           required => 1 );
has ending    => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Ending',          required => 1 );
has recheck   => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Recheck',         required => 1 );

has _leftovers   => ( is => 'ro', isa => ArrayRef, default => sub { [] } );
has _old_is_dead => ( is => 'rw', isa => Bool,     default => 0 );

# The way back is open until the new master takes a write. To be sure of that, it is closed again first.
sub is_possible ($self) {
    my ( $members, $new ) = ( $self->members, $self->new_master );
    return !!0                  if $self->journal->get('is_open');
    $self->recheck->before_undo if -e $self->journal->path;
    return !!1                  if !$members->commit || !$members->may_be_open;
    my $error = attempt { $self->_reconnect($new) };
    fail( lost_new_master_text( error_text($error), $self->journal->path ) ) if $error;

    my $has_written = sub () { $new->binlog->has_own_writes_since( $members->commit->{start_position} ) // 1 };
    return !!0 if $has_written->();
    $new->server->make_read_only;
    return !!0 if $has_written->();
    $self->block->go_on;
    return !!1;
}

# Dies, and leaves the journal open, if the old master cannot be reopened.
sub run ( $self, $cause ) {
    my $journal = $self->journal;
    return                                                                         if !-e $journal->path;
    $self->ending->note_if_possible( given_up => delete $journal->data->{commit} ) if $self->members->commit;

    $self->followers->stop_moved if $journal->get('given_up');
    $self->_reopen_old_master;
    $self->_try( sub () { $self->traffic->give_vip_back } );
    if ( $journal->get('given_up') ) {
        $self->_try( sub () { $self->_reconnect( $self->new_master ) } );
        push @{ $self->_leftovers }, $self->followers->move_back;
    }
    if ( !$self->_old_is_dead ) {
        $self->_try( sub () { $self->traffic->reverse_hooks } );
        $self->recheck->before_undo;
        $self->_reconnect( $self->old_master );
        $self->demotion->put_back;
        $self->events->put_back;
    }
    $self->fence->lift( $self->old_master );
    $self->_try( sub () { $self->_require_no_late_write } ) if $journal->get('given_up') && $self->members->may_be_open;
    $_->server->disconnect for $self->new_master, $self->members->followers;
    $self->members->give_back;
    $self->ending->close_undone($cause);
    $self->log->warning( 'The interrupted switchover is undone. ' . $self->summary . '.' ) if $journal->is_resumed;
    return;
}

sub summary ($self) {
    return undone_text( $self->old_master, $self->_old_is_dead, @{ $self->_leftovers } );
}

# read_only does not stop MariaDB's privileged accounts while the address still leads to the new master.
sub _require_no_late_write ($self) {
    my ( $new, $start ) = ( $self->new_master, $self->journal->get('given_up')->{start_position} );
    $new->server->connect(1);    # the stop hook may have ended our session
    my $report = late_write( $new, $start, $new->binlog->has_own_writes_since($start) ) // return;
    fail($report);
}

sub _reopen_old_master ($self) {
    my $old = $self->old_master;
    if ( my $error = attempt { $self->_reconnect($old) } ) {
        die $error if !knock( host => $old->config->ip, port => $old->config->port, timeout => 1 )->{refused};
        return $self->_write_off_old_master;
    }
    $self->block->abandon;
    my $globals = $old->globals;
    $old->server->set_globals( %$globals{ grep { exists $globals->{$_} } qw(read_only super_read_only) } );
    return $self->block->end;
}

# Our block has gone with its mysqld, and an open journal would keep a failover from starting.
sub _write_off_old_master ($self) {
    $self->_old_is_dead(1);
    my @events = @{ $self->journal->get('events') // [] };
    push @{ $self->_leftovers }, 'these events are disabled there: ' . join ', ', @events if @events;
    push @{ $self->_leftovers }, 'master_ip_online_change_script has run' if $self->journal->get('hook_has_run');

    # The login test and semi-sync give it a channel before the commit, and a channel outlasts a restart.
    my $old = $self->old_master;
    return if !$self->demotion->follows || $old->settings;
    push @{ $self->_leftovers },
          'if it starts as a replica of '
        . $self->new_master->label
        . ', stop and reset that channel, as --keep_running does';
    return if !$old->snapshot->is_alive;
    return $self->journal->note_later( channel_left_by => $old->snapshot->variable('start_mark') );
}

# A signal may have come in the middle of a statement. The lock is ours again once that has ended.
sub _reconnect ( $self, $member ) {
    $member->server->disconnect;
    return $self->members->hold($member);
}

sub _try ( $self, $step ) {
    my $error = attempt { $step->() } or return;
    $self->log->error( error_text($error) );
    return push @{ $self->_leftovers }, error_text($error);
}

1;
