package MasterHA::Report::Findings;
use MasterHA::Class;
use re '/a';

use List::Util              qw(uniq);
use MasterHA::Report::Paste qw(paste_lines);
use Types::Standard         qw(ArrayRef Bool HasMethods InstanceOf);

# Findings for a person to read: errors first, alike ones together, each with what to do and the lines to paste.

use constant INDENT => q{ } x 11;

my %COLOUR = ( error => 'red', warning => 'yellow', note => 'plain' );

has findings => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Decision::Finding'] ], required => 1 );
has has_colour => ( is => 'ro', isa => Bool, default => 0 );

# A Check::Remedies. There is none where the check could not run.
has remedies => ( is => 'ro', isa => HasMethods [qw(config_of name_of steps)] );

sub text ($self) {
    my @findings = map {
        my $severity = $_;
        grep { $_->severity eq $severity } @{ $self->findings }
    } qw(error warning note);
    my @groups = _grouped( sub ($finding) { $finding->code }, @findings );
    return $self->heading('Findings') . ( join( "\n", map { $self->_group_text(@$_) } @groups ) || "  None.\n" );
}

sub heading ( $self, $text ) {
    return $self->paint( bold => $text ) . "\n";
}

sub paint ( $self, $colour, $text ) {
    my %code = ( bold => 1, red => 31, green => 32, yellow => 33, cyan => 36 );
    return $self->has_colour && $code{$colour} ? "\e[$code{$colour}m$text\e[0m" : $text;
}

# Servers' own words must not steer the terminal.
sub plain ( $self, $text ) {
    return $text =~ tr/\x00-\x1f\x7f/ /r;
}

sub paste_text ( $self, @steps ) {
    return join q{}, map { INDENT . q{  } . $self->paint( cyan => $self->plain($_) ) . "\n" } paste_lines(@steps);
}

# It stands under the severity of its worst member, since one remedy serves them all.
sub _group_text ( $self, @findings ) {
    my $severity = $findings[0]->severity;
    my @causes   = map { split /\n/, $self->_line( \&_cause, $severity, @$_ ) } $self->_alike( \&_cause, @findings );
    my @advice   = $self->_alike( \&_advice, @findings );
    my @lines    = (
        @causes,
        map { ( @advice > 1 ? $self->_line( \&_advice, undef, @$_ ) : $self->_shared( \&_advice, @$_ ) ) . '.' }
            @advice
    );
    return sprintf "  %s  %s\n%s", $self->paint( $COLOUR{$severity}, sprintf '%-7s', $severity ),
        join( "\n" . INDENT, map { $self->plain($_) } @lines ),
        $self->remedies ? $self->paste_text( map { $self->remedies->steps($_) } @findings ) : q{};
}

sub _cause ( $self, $finding ) {
    return $finding->cause;
}

# A remedy names its commands for the log, where nothing follows it.
sub _advice ( $self, $finding ) {
    my $commands = join q{ }, @{ $finding->commands } or return $finding->remedy;
    return $finding->remedy =~ s/('?)\Q$commands\E\1/this/r;
}

sub _alike ( $self, $part, @findings ) {
    return _grouped( sub ($finding) { $self->_general( $part, $finding ) }, @findings );
}

sub _line ( $self, $part, $severity, @findings ) {
    my @names;
    for my $finding (@findings) {
        my $is_milder = defined $severity && $finding->severity ne $severity;
        push @names, join q{ }, $self->_name($finding) // (), $is_milder ? '(' . $finding->severity . ')' : ();
    }
    my $names = join ', ', uniq grep { length } @names;
    return ( length $names ? "$names: " : q{} ) . $self->_shared( $part, @findings );
}

# With no more left open than differs.
sub _shared ( $self, $part, @findings ) {
    for my $wording ( $part, sub ( $, $finding ) { $self->_general( $part, $finding, 'keeps ports' ) } ) {
        my @texts = uniq map { $self->$wording($_) } @findings;
        return $texts[0] if @texts == 1;
    }
    return $self->_general( $part, $findings[0] );
}

sub _name ( $self, $finding ) {
    my $config = $self->_config_of($finding) // return $finding->host;
    return $self->remedies->name_of($config);
}

sub _config_of ( $self, $finding ) {
    return $self->remedies && $self->remedies->config_of($finding);
}

# With HOST and PORT for its server's own, so that the same trouble reads the same everywhere.
sub _general ( $self, $part, $finding, $keeps_ports = 0 ) {
    my $text   = $self->$part($finding);
    my $config = $self->_config_of($finding) // return $text;
    my $hosts  = join '|', map { quotemeta } grep { defined } map { $config->$_ } qw(label hostname ip ssh_host ssh_ip);
    my $ports  = join '|', $config->port, $config->ssh_port;
    $text =~ s/(?<![\w.-])(?:$hosts)(?![\w-]|[.]\w)/HOST/g;
    return $keeps_ports ? $text : $text =~ s/HOST(?::| port )\K(?:$ports)\b/PORT/gr;
}

# In the order of their first members.
sub _grouped ( $key_of, @items ) {
    my ( %group, @groups );
    for my $item (@items) {
        my $key = $key_of->($item);
        push @groups, $group{$key} = [] if !$group{$key};
        push @{ $group{$key} }, $item;
    }
    return @groups;
}

1;
