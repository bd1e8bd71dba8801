package MasterHA::Operation::Switchover::Followers;
use MasterHA::Class;

use List::Util      qw(uniq);
use MasterHA::Error qw(attempt error_text);
use MasterHA::Operation::Switchover::Follower;
use Types::Standard qw(HashRef);

# The other replicas. They move once the new master is open, each in a process of its own, so that a bad or
# far-behind one holds up nobody.

has roles =>
    ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Members', required => 1, handles => [qw(log cluster)] );

# By id: why it was left behind.
has errors => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _children => ( is => 'lazy', isa => 'MasterHA::Process::Parallel', predicate => 'have_started' );

sub _build__children ($self) {
    require MasterHA::Process::Parallel;
    return MasterHA::Process::Parallel->new( directory => $self->cluster->state->directory('children') );
}

sub prepare ($self) {
    $_->hurry for $self->roles->followers;
    return;
}

sub _acknowledgers ($self) {
    return grep { $_->was_on('rpl_semi_sync_slave_enabled') && !$_->settings->{delay} } $self->roles->followers;
}

# Those that must move before the new master opens: the acknowledgers that it needs, and any that knows the old
# master by the virtual IP, and would ask the new one for the old one's positions.
sub early ( $self, $acknowledgers ) {
    my ($vip)  = split m{/}, $self->roles->old_master->config->master_vip // q{};
    my @on_vip = grep {
        my $host = $_->settings->{host};
        defined $vip && grep { $_ eq $vip } $host, @{ $self->cluster->addresses->{$host} // [] }
    } $self->roles->followers;
    my @able = $self->_acknowledgers;
    return uniq splice( @able, 0, $acknowledgers ), @on_vip;
}

sub move_early ( $self, $acknowledgers ) {
    for my $member ( $self->early($acknowledgers) ) {
        $self->roles->hold($member);
        $self->follower($member)->move;
    }
    return;
}

sub start ($self) {
    for my $member ( $self->roles->followers ) {
        $self->_children->start( $member->id, sub () { $self->_move_in_child($member) } );
    }
    return;
}

sub finish ($self) {
    return if !$self->have_started;
    my $results = $self->_children->wait;
    for my $member ( $self->roles->followers ) {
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
    for my $member ( grep { $_->server->is_connected } $self->roles->followers ) {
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
    } $self->roles->followers;
}

sub follower ( $self, $member ) {
    return MasterHA::Operation::Switchover::Follower->new( roles => $self->roles, member => $member );
}

sub _move_in_child ( $self, $member ) {
    $member->use_own_session;
    my $follower = $self->follower($member);
    if ( my $error = attempt { $follower->move } ) {
        attempt { $follower->park };
        die $error;
    }
    $self->log->info( $member->label . ': replicating from ' . $self->roles->new_master->label . '.' );
    return {};
}

1;
