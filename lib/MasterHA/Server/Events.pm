package MasterHA::Server::Events;
use MasterHA::Class;

use MasterHA::Error qw(attempt ensure error_cause error_kind fail);
use MasterHA::Server::AdminWindow;
use MasterHA::Server::Quote qw(quote_name quote_text);
use Types::Standard         qw(HasMethods);

# The scheduled events of one server. Changes stay out of its binary log.

use constant UNKNOWN_EVENT => 1539;

# No access to the database; a privilege is missing.
my %IS_DENIED = map { $_ => 1 } 1044, 1227;

has server => ( is => 'ro', isa => HasMethods [qw(label rows)], required => 1 );

# Each is { name (quoted, with its database), is_enabled, is_spent, db, definer, charset, collation }, and altered_at,
# is_standing_by (as replication delivers it) and is_overdue (it was to run once, by now).
sub all ($self) {
    return map {
        +{
            %$_{qw(db definer charset collation)},
            name           => quote_name( $_->{db} ) . '.' . quote_name( $_->{event} ),
            is_enabled     => $_->{status} eq 'ENABLED'       ? 1 : 0,
            is_spent       => $_->{is_spent}                  ? 1 : 0,
            is_overdue     => $_->{is_overdue}                ? 1 : 0,
            is_standing_by => $_->{status} =~ /SIDE_DISABLED/ ? 1 : 0,
            altered_at     => 0 + $_->{altered_at},
        }
    } $self->server->rows( <<~'SQL' );
        SELECT event_schema AS db, event_name AS event, status AS status, definer AS definer,
            character_set_client AS charset, collation_connection AS `collation`,
            UNIX_TIMESTAMP(last_altered) AS altered_at,
            CONVERT_TZ(execute_at, time_zone, '+00:00') <= UTC_TIMESTAMP() AS is_overdue,
            event_type = 'ONE TIME' AND last_executed IS NOT NULL AS is_spent
        FROM information_schema.events ORDER BY 1, 2
        SQL
}

sub enabled ($self) {
    return grep { $_->{is_enabled} } $self->all;
}

# What a successor must know to run the same events. $snapshot is this server's.
sub schedule ( $self, $snapshot ) {
    return {
        scheduler_runs => ( $snapshot->variable('event_scheduler') // q{} ) eq 'ON' ? 1 : 0,
        events         => { map { $_->{name} => { %$_{qw(is_enabled altered_at)} } } $self->all },
    };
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

# Why our account may not alter these events, or undef. It changes nothing: a server checks the privileges before it
# looks for the event, so we name one that does not exist. Under super_read_only it may not get as far as either.
sub why_denied ( $self, @events ) {
    my %stand_in =
        map { ( "$_->{db}\0$_->{definer}" => { %$_, name => quote_name( $_->{db} ) . ".masterha_no_event_$$" } ) }
        @events;
    return undef if !%stand_in;
    my $session = $self->server->twin->connect;
    my $error   = attempt {
        $session->rows('SET SESSION sql_log_bin = 0');
        _alter_one( $session, 'DISABLE', $stand_in{$_} ) for sort keys %stand_in;
    };
    die $error if $error && error_kind($error) ne 'sql';
    return $error && $IS_DENIED{ $error->number } ? error_cause($error) : undef;
}

sub _alter ( $self, $state, @events ) {
    return if !@events;
    my $session = $self->server->twin->connect;
    my $window  = MasterHA::Server::AdminWindow->on($session);
    $session->rows('SET SESSION sql_log_bin = 0');
    return ensure { $window->open; _alter_one( $session, $state, $_ ) for @events; !!1 } sub () { $window->close };
}

# ALTER EVENT would give the event our account as its definer, and our session's character set, in which the
# server would read its text from then on.
sub _alter_one ( $session, $state, $event ) {
    my ( $user, $host ) = $event->{definer} =~ /\A(.*)@(.*)\z/s ? ( $1, $2 ) : ( $event->{definer}, q{} );
    my $definer = join '@', map { quote_name($_) } $user, length $host ? $host : ();
    my $sql     = _encoded( $session, "ALTER DEFINER = $definer EVENT $event->{name} $state", $event->{charset} );

    # The session that made the event need not have been able to spell its database.
    if ( !defined $sql ) {
        my $db = quote_name( $event->{db} );
        $session->rows($_) for 'SET NAMES utf8mb4', "USE $db";
        my $own_name = substr $event->{name}, length "$db.";
        $sql = _encoded( $session, "ALTER DEFINER = $definer EVENT $own_name $state", $event->{charset} )
            // fail( $session->label
                . ": the event $event->{name} cannot be altered without harm, because $event->{charset} cannot spell its "
                . 'name or its definer. Create it again in a utf8mb4 session' );
    }
    $session->rows(
        sprintf 'SET character_set_client = %s, collation_connection = %s',
        map { quote_text($_) } @$event{qw(charset collation)}
    );
    return if eval { $session->rows($sql); 1 };
    die $@ if error_kind($@) ne 'sql' || $@->number != UNKNOWN_EVENT;
    return;
}

# The bytes that a client with that character set would send; undef if it lacks a character.
sub _encoded ( $session, $text, $charset ) {
    return $text if $text !~ /[^\x00-\x7f]/ || $charset eq 'binary';
    my $hex       = uc unpack 'H*', $text;
    my $converted = sprintf q{CONVERT(_utf8mb4 X'%s' USING %s)}, $hex, quote_name($charset);
    my ($row)     = $session->rows("SELECT HEX($converted) AS bytes, HEX(CONVERT($converted USING utf8mb4)) AS back");
    return $row->{back} eq $hex ? pack 'H*', $row->{bytes} : undef;
}

1;
