package MasterHA::Daemon::Announcer;
use MasterHA::Class;

use MasterHA::Decision::News qw(master_news news);
use MasterHA::Error          qw(attempt or_undef);
use MasterHA::Node::Clock    qw(now);
use MasterHA::Report::Fields qw(server_name);
use Types::Standard          qw(Bool HashRef);

# Tells event_script of each change in what the manager shows. What it has told is kept, so that a restart repeats nothing.

use constant { FILE => 'announced.json', EXIT_SECONDS => 2 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['state'] );
has requests => ( is => 'ro', isa => 'MasterHA::Daemon::Requests', required => 1 );

# As Decision::News takes it.
has _told     => ( is => 'lazy', isa => HashRef );
has _is_ready => ( is => 'rw',   isa => Bool, default => 0 );
has _is_saved => ( is => 'rw',   isa => Bool, default => 1 );

has _death => ( is => 'rw', isa => HashRef );

# By subject: when a trouble that may pass was first seen.
has _suspected => ( is => 'rw', isa => HashRef, default => sub { {} } );

sub start ( $self, $board ) {
    $board->on_change( sub (%seen) { $self->look( %seen, master => $board->master ) } );
    return $self->_is_wanted && $self->_get_ready;
}

# Also after a reload has brought event_script: a failover must not pay for this.
sub _get_ready ($self) {
    return if $self->_is_ready;
    $self->_told;
    $self->cluster->notify->start( $self->cluster->config );
    return $self->_is_ready(1);
}

sub stop ($self) {
    return if !$self->_is_wanted;
    $self->_save;
    return $self->cluster->notify->finish(EXIT_SECONDS);
}

# A failover follows, so the event has been drafted, no disk is touched, and the script waits.
sub note_death ( $self, $master, $reason ) {
    return if !$self->_is_wanted;
    my ( $cluster, $death ) = ( $self->cluster, $self->_death_of($master) );
    return if ( $self->_told->{ $death->{subject} } // q{} ) eq $death->{trouble};
    $self->_remember($death);
    return $cluster->notify->release( $cluster->config, $death->{draft}, $reason );
}

# A config that has been read again has new servers.
sub _death_of ( $self, $master ) {
    return $self->_death if $self->_death && $self->_death->{master} == $master;
    my ( $cluster, $news ) = ( $self->cluster, master_news( { map { $_ => $master->$_ } qw(name label) } ) );
    my $draft = $cluster->notify->draft( $cluster->config, $news->{event}, %{ $news->{details} } );
    return $self->_death( { %$news, master => $master, draft => $draft } );
}

# Takes what Report::Board shows. Only a new survey can show that a trouble lasts.
sub look ( $self, %seen ) {
    return if !$self->_is_wanted;
    $self->_get_ready;
    $self->_death_of( $seen{master} ) if $seen{master};
    return $self->_suspected( {} )    if $self->_is_master_moving;
    my ( $before, %suspected ) = $self->_suspected;
    for my $news ( news( $self->_told, { %seen, servers => [ map { $self->_row($_) } @{ $seen{servers} } ] } ) ) {
        my $since = $before->{ $news->{subject} };
        if ( !$news->{may_pass} || $seen{is_surveyed} && $since && now() - $since >= $news->{may_pass} ) {
            $self->_tell($news);
            next;
        }
        $suspected{ $news->{subject} } = $since // now();
        $self->requests->wants_check(1) if !$since;
    }
    $self->_suspected( \%suspected );
    return $self->_save;
}

sub _is_wanted ($self) {
    return defined $self->cluster->config->first->event_script;
}

# Whoever moves it tells how that ends.
sub _is_master_moving ($self) {
    my $state = $self->state;
    return $self->requests->hold
        || !$self->cluster->promoted && $state->has_open_journal && $state->is_locked;
}

sub _row ( $self, $row ) {
    my ( $cluster, $id ) = ( $self->cluster, $row->{id} );
    my $retired = $cluster->retired->{$id};
    return {
        %$row,
        name          => server_name($row),
        is_old_master => $retired                    && !$retired->{was_replica},
        is_busy       => $cluster->is_rejoining($id) && $self->state->is_locked,
    };
}

sub _tell ( $self, $news ) {
    $self->_remember($news);
    return $news->{event} && $self->cluster->announce( $news->{event}, %{ $news->{details} } );
}

sub _remember ( $self, $news ) {
    my $told = $self->_told;
    defined $news->{trouble} ? ( $told->{ $news->{subject} } = $news->{trouble} ) : delete $told->{ $news->{subject} };
    return $self->_is_saved(0);
}

# The check reports a full disk.
sub _save ($self) {
    return $self->_is_saved || $self->_is_saved( !attempt { $self->state->save( { told => $self->_told }, FILE ) } );
}

sub _build__told ($self) {
    my $data = or_undef { $self->state->load(FILE) };
    return $data && $data->{told} || {};
}

1;
