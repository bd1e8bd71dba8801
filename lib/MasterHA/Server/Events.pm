package MasterHA::Server::Events;
use MasterHA::Class;

use MasterHA::Error         qw(error_kind);
use MasterHA::Server::Quote qw(quote_name quote_text);
use Types::Standard         qw(Object);

# The scheduled events of one server. Changes stay out of its binary log.

use constant UNKNOWN_EVENT => 1539;

has server => ( is => 'ro', isa => Object, required => 1 );

# Each is { name (quoted, with its database), is_enabled, is_spent, definer, charset, collation }.
sub all ($self) {
    return map {
        +{
            %$_{qw(definer charset collation)},
            name       => quote_name( $_->{db} ) . '.' . quote_name( $_->{event} ),
            is_enabled => $_->{status} eq 'ENABLED' ? 1 : 0,
            is_spent   => $_->{is_spent}            ? 1 : 0,
        }
    } $self->server->rows( <<~'SQL' );
        SELECT event_schema AS db, event_name AS event, status AS status, definer AS definer,
            character_set_client AS charset, collation_connection AS `collation`,
            event_type = 'ONE TIME' AND last_executed IS NOT NULL AS is_spent
        FROM information_schema.events ORDER BY 1, 2
        SQL
}

sub enabled ($self) {
    return grep { $_->{is_enabled} } $self->all;
}

# Without the EVENT privilege a server shows no events, and no error.
sub are_all_visible ($self) {
    return !!grep { /\AGRANT (?:.*, ?)?(?:ALL PRIVILEGES|EVENT)(?:,.*)? ON [*][.][*] TO /s }
        map { values %$_ } $self->server->rows('SHOW GRANTS');
}

# Both take what `all` returns, and pass over an event that has been dropped since.
sub enable ( $self, @events ) {
    return $self->_alter( 'ENABLE', @events );
}

# To the state in which replication delivers them.
sub stand_down ( $self, @events ) {
    my $word = $self->server->dialect->is_mysql_since( 8, 2 ) ? 'REPLICA' : 'SLAVE';
    return $self->_alter( "DISABLE ON $word", @events );
}

sub _alter ( $self, $state, @events ) {
    return if !@events;
    my $session   = $self->server->twin->connect;
    my $is_locked = $session->dialect->is_mysql_since( 5, 7, 8 ) && $session->value('@@GLOBAL.super_read_only');
    $session->rows('SET SESSION sql_log_bin = 0');
    $session->set_globals( super_read_only => 'OFF' ) if $is_locked;
    my $is_done = eval { _alter_one( $session, $state, $_ ) for @events; 1 };
    my $error   = $@;
    $session->connect->set_globals( super_read_only => 'ON' ) if $is_locked;
    return $is_done || die $error;
}

# ALTER EVENT would give the event our account as its definer, and our session's character set.
sub _alter_one ( $session, $state, $event ) {
    my ( $user, $host ) = $event->{definer} =~ /\A(.*)@(.*)\z/s ? ( $1, $2 ) : ( $event->{definer}, q{} );
    my $definer = join '@', map { quote_name($_) } $user, length $host ? $host : ();
    my $sql     = "ALTER DEFINER = $definer EVENT $event->{name} $state";
    my $charset = $sql =~ /[^\x00-\x7f]/ && $event->{charset} !~ /\Autf8/ ? 'utf8mb4' : $event->{charset};
    $session->rows(
        sprintf 'SET character_set_client = %s, collation_connection = %s',
        map { quote_text($_) } $charset,
        $event->{collation}
    );
    return if eval { $session->rows($sql); 1 };
    die $@ if error_kind($@) ne 'sql' || $@->number != UNKNOWN_EVENT;
    return;
}

1;
