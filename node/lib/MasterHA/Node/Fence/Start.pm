package MasterHA::Node::Fence::Start;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Fence::OptionFiles qw(read_option_files);

# What the next start of a server would come up with: its files, then its command line, then its persisted variables.
# Takes { launch, build, datadir?, fence? }, and dies if a part of that cannot be read.
sub new ( $class, %start ) {
    my @options = (
        read_option_files( @start{qw(launch build fence)} ),
        map { +{ name => $_->[0], value => $_->[1], source => 'the command line' } } $start{launch}{options}->@*
    );
    my $self = bless { datadir => $start{datadir}, options => \@options }, $class;
    push @options, $self->_persisted if $start{datadir} && _is_on( $self->value('persisted_globals_load') // 'ON' );
    return $self;
}

sub value ( $self, $name ) {
    my $option = $self->_winner($name);
    return $option && $option->{value};
}

sub reads_fence ($self) {
    return scalar grep { $_->{is_fence} } $self->{options}->@*;
}

# Why the server would take writes from an ordinary account, or undef if it would not.
sub why_writable ($self) {
    my $read_only = $self->_winner('read_only');
    return 'none of its options sets read_only'                         if !$read_only;
    return "$read_only->{source} sets read_only to $read_only->{value}" if !_is_on( $read_only->{value} );
    return $self->_init_file_mentions(qr/read_only/i);
}

# What else of the fence's settings something later undoes.
sub overrides ($self) {
    my %wanted = ( super_read_only => 1, skip_replica_start => 1, event_scheduler => 0 );
    my @losers =
        grep { _is_on( $_->{value} ) != $wanted{ $_->{name} } } map { $self->_winner($_) // () } sort keys %wanted;
    return ( map { "$_->{source} sets $_->{name} to $_->{value}" } @losers ),
        $self->_init_file_mentions(qr/event_scheduler|START\s+(?:ALL\s+)?(?:SLAVE|REPLICA)/i) // ();
}

sub _winner ( $self, $name ) {
    return ( grep { $_->{name} eq $name } $self->{options}->@* )[-1];
}

sub _is_on ($value) {
    return $value =~ /\A(?:1|on|true|no_lock(?:_no_admin)?)\z/i ? 1 : 0;
}

# SET PERSIST (MySQL 8) wins over every file and the command line.
sub _persisted ($self) {
    my $path = "$self->{datadir}/mysqld-auto.cnf";
    return if !-e $path && $!{ENOENT};
    my $json  = _slurp($path) // die "cannot read its persisted variables in $path: $!\n";
    my $names = qr/(?:super_)?read_only|event_scheduler|init_file|skip_(?:slave|replica)_start/;
    my @options;
    while ( $json =~ /"($names)"\s*:\s*\{(?:\s*"Metadata"\s*:\s*\{[^{}]*\}\s*,)?\s*"Value"\s*:\s*"?([^",}]*)/g ) {
        my ( $name, $value ) = ( $1, $2 );
        push @options, { name => $name =~ s/slave/replica/r, value => $value, source => "SET PERSIST (in $path)" };
    }
    return @options;
}

sub _init_file_mentions ( $self, $pattern ) {
    my $path = $self->value('init_file') or return undef;
    $path = "$self->{datadir}/$path" if $path !~ m{\A/};
    my $statements = _slurp($path) // return "its init_file $path cannot be read: $!";
    return $statements =~ /($pattern)/ ? "its init_file $path mentions $1" : undef;
}

sub _slurp ($path) {
    open my $file, '<:raw', $path or return undef;
    local $/ = undef;
    return <$file> // '';
}

1;
