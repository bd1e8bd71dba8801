package MasterHA::Operation::Switchover::Followers;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use List::Util            qw(max uniq);
use MasterHA::Error       qw(attempt error_text fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Operation::Switchover::Follower;
use Types::Standard qw(FileHandle HashRef);

# The other replicas. They move once the new master is open, each in a process of its own, so that a bad or
# far-behind one holds up nobody.

use constant ATTACH_SECONDS => 10;

has demotion => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Demotion',   required => 1 );
has block    => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );

# By id: why it was left behind.
has errors => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _children => ( is => 'lazy', isa => 'MasterHA::Process::Parallel', predicate => 'have_started' );

# Each child has the other end of this pipe, and closes it once its replica has left the old master.
has _departures => ( is => 'rw', isa => FileHandle );

# The new master's session in which we turned semi-sync on. While that lasts, it has not restarted.
has _semi_sync_session => ( is => 'rw', weak_ref => 1 );

sub _build__children ($self) {
    require MasterHA::Process::Parallel;
    return MasterHA::Process::Parallel->new( directory => $self->cluster->state->directory('children') );
}

sub prepare ($self) {
    require MasterHA::Process::Parallel if $self->members->followers;
    return;
}

# Those that must move before the new master opens: the semi-sync replicas that it needs, and any that knows the old
# master by the virtual IP, and would ask the new one for the old one's positions.
sub early ($self) {
    my ($vip)  = split m{/}, $self->old_master->config->master_vip // q{};
    my @on_vip = grep {
        my $host = $_->settings->{host};
        defined $vip && grep { $_ eq $vip } $host, @{ $self->cluster->addresses->{$host} // [] }
    } $self->members->followers;
    my @able = grep { $_->was_on('rpl_semi_sync_slave_enabled') && !$_->settings->{delay} } $self->members->followers;
    return uniq splice( @able, 0, $self->_needed ), @on_vip;
}

# How many of the other replicas have to attach to it first.
sub _needed ($self) {
    my $semi_sync = $self->journal->get('semi_sync') or return 0;
    return max( 0, $semi_sync->{to_attach} - ( $self->demotion->can_acknowledge ? 1 : 0 ) );
}

# Gives the new master enough semi-sync replicas, and then the old one's settings, before it takes a write.
sub carry_semi_sync ($self) {
    my $new = $self->new_master;
    $self->block->waits_for( 'replicas to attach to ' . $new->label );
    for my $member ( $self->early ) {
        $self->members->hold($member);
        $self->follower($member)->move;
    }
    my $semi_sync = $self->journal->get('semi_sync') or return;

    my $source = $new->server->semi_sync;
    wait_until( ATTACH_SECONDS, sub () { $source->status->{acknowledgers} >= $semi_sync->{wait_count} } )
        or fail( $new->label . ": fewer than $semi_sync->{wait_count} semi-sync replica(s) have attached" );
    return $self->keep_semi_sync;
}

# A restart loses it. Commits then wait for the replicas to come back.
sub keep_semi_sync ($self) {
    my ( $new, $semi_sync ) = ( $self->new_master, $self->journal->get('semi_sync') // return );
    return if $new->server->connection == ( $self->_semi_sync_session // 0 );
    $new->server->semi_sync->turn_on( $new->snapshot, $semi_sync->{settings} );
    $self->_semi_sync_session( $new->server->connection );
    return $self->log->info( $new->label . ': semi-sync is on.' );
}

sub start ($self) {
    pipe my $departures, my $still_there or fail("Cannot make a pipe: $!");
    $self->_departures($departures);
    for my $member ( $self->members->followers ) {
        $self->_children->start( $member->id, sub () { $self->_move_in_child( $member, $still_there ) } );
    }
    close $still_there or fail("Cannot close a pipe: $!");
    return;
}

# Each has then been pointed at the new master, or is left behind. They need not have connected yet.
sub wait_until_left ($self) {
    1 while !defined sysread( $self->_departures, my $nothing, 1 ) && $!{EINTR};
    return;
}

sub finish ($self) {
    return if !$self->have_started;
    my $results = $self->_children->wait;
    for my $member ( $self->members->followers ) {
        my $label = $member->label;
        my $error = $results->{ $member->id }{error} // next;
        $self->errors->{ $member->id } = $error =~ s/\A\Q$label\E: //r;
        $self->log->error( "$label is left behind: " . $self->errors->{ $member->id } );
    }
    return;
}

sub stop ($self) {
    return $self->have_started ? $self->_children->stop : ();
}

sub stop_moved ($self) {
    for my $member ( grep { $_->server->is_connected } $self->members->followers ) {
        attempt { $self->follower($member)->stop_if_moved };    # move_back looks again
    }
    return;
}

# Returns what could not be done.
sub move_back ($self) {
    return map {
        my $member = $_;
        my $error  = attempt { $member->server->connect(1); $self->follower($member)->move_back };
        $error ? $member->label . ' may not replicate from the old master: ' . error_text($error) : ();
    } $self->members->followers;
}

sub follower ( $self, $member ) {
    return MasterHA::Operation::Switchover::Follower->new( members => $self->members, member => $member );
}

sub _move_in_child ( $self, $member, $still_there ) {
    $member->use_own_session;
    my $follower = $self->follower($member);
    if (
        my $error = attempt {
            $follower->move( sub () { close $still_there or fail("Cannot close a pipe: $!") } )
        }
        )
    {
        attempt { $follower->park };
        die $error;
    }
    $self->log->info( $member->label . ': replicating from ' . $self->new_master->label . '.' );
    return {};
}

1;
